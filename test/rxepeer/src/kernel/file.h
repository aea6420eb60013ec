/* Files and the calling process, as ucma.c sees them. cm/device_file.c is behind these. */
#pragma once

struct inode;
struct file { const struct file_operations *f_op; void *private_data, *f_cred; int f_flags; };
struct poll_table_struct;
struct file_operations {
	void *owner;
	int (*open)(struct inode *, struct file *);
	int (*release)(struct inode *, struct file *);
	ssize_t (*write)(struct file *, const char *, size_t, loff_t *);
	__poll_t (*poll)(struct file *, struct poll_table_struct *);
};
#define stream_open(inode, file) 0
#define poll_wait(file, queue, table) ((void)0)

struct fd { struct file *file; };
struct fd fdget(int fd);
#define fd_file(fd) ((fd).file)
#define fdput(fd) ((void)0)

/* Makes each file's descriptor readable or not, as its poll method says. */
void update_readiness(void);
#define wake_up_interruptible(queue) (update_readiness(), wake_sleepers())

struct miscdevice {
	int minor, mode;
	const char *name, *nodename;
	const struct file_operations *fops;
	struct device *this_device;
};
#define MISC_DYNAMIC_MINOR 255
int misc_register(struct miscdevice *device);
#define misc_deregister(device) ((void)0)

struct task_struct { const char *comm; struct { struct net *net_ns; } nsproxy[1]; };
#define current (&(struct task_struct){ program_invocation_short_name, { { &init_net } } })
#define current_cred() NULL
#define task_tgid_vnr(task) getpid()
#define capable(capability) true /* the peer runs as root */
