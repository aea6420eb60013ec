#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "ways.h"

char *new_pages(size_t size)
{
	char *pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(pages != MAP_FAILED);
	return pages;
}

size_t bytes_shared(const void *start, size_t size)
{
	size_t first = (size_t)start, last = first + size, from, to, total = 0;
	FILE *maps = fopen("/proc/thread-self/maps", "r");
	char line[512], rights[5];

	while (fgets(line, sizeof(line), maps))
		if (strstr(line, "roced-pool") && sscanf(line, "%zx-%zx %4s", &from, &to, rights) == 3 && rights[3] == 's' && from < last && to > first)
			total += (to < last ? to : last) - (from > first ? from : first);
	fclose(maps);
	return total;
}

size_t bytes_in_pool(void)
{
	for (int fd = 0; fd < 1024; fd++) {
		char path[32], name[64] = "";
		struct stat status;

		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		if (readlink(path, name, sizeof(name) - 1) > 0 && strstr(name, "roced-pool") && !fstat(fd, &status))
			return status.st_blocks * 512;
	}
	CHECK(!"the pool is open");
}

static FILE *real_stderr;
static char said[4096];

void listen_to_library(void)
{
	real_stderr = stderr;
	said[0] = 0;
	stderr = fmemopen(said, sizeof(said), "w");
	setbuf(stderr, NULL);
}

void expect_reason(const char *reason)
{
	fclose(stderr);
	stderr = real_stderr;
	fputs(said, stderr);
	CHECK(getenv("ROCED_DEBUG") && (reason ? strstr(said, reason) != NULL : !*said));
}

struct ibv_mr *register_as(const char *reason, struct ibv_pd *pd, void *start, size_t size, int access)
{
	listen_to_library();
	struct ibv_mr *mr = ibv_reg_mr(pd, start, size, access);

	expect_reason(reason);
	CHECK(mr && (reason || bytes_shared(start, size) == size));
	return mr;
}

void write_remotely(struct rig *rig, const void *at, uint32_t rkey, char value, size_t size)
{
	memset(rig->bytes, value, size);
	CHECK(!post(rig->a, IBV_WR_RDMA_WRITE, rig->bytes, size, rig->mr->lkey, at, rkey));
	expect(rig->cq, IBV_WC_SUCCESS);
}

char read_remotely(struct rig *rig, const void *at, uint32_t rkey)
{
	CHECK(!post(rig->a, IBV_WR_RDMA_READ, rig->bytes, 1, rig->mr->lkey, at, rkey));
	expect(rig->cq, IBV_WC_SUCCESS);
	return rig->bytes[0];
}

bool all_are(const char *bytes, size_t size, char value)
{
	return bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1);
}

/* As a container's profile or an older kernel would. */
void forbid_call(int number, int error)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){ 4, filter }));
}

pthread_t start_thread(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	CHECK(!pthread_create(&thread, NULL, run, argument));
	return thread;
}

void await_child(pid_t child)
{
	int status;

	CHECK(waitpid(child, &status, 0) == child && status == 0);
}
