/* Work queues. rxe's work never sleeps, and runs in whichever thread drops the big lock. Any other queue has a thread. */
#pragma once

struct workqueue_struct;
struct work_struct {
	struct list_head link;
	void (*function)(struct work_struct *);
};
struct execute_work { struct work_struct work; };
struct delayed_work {
	struct work_struct work;
	struct timer_list timer;
	struct workqueue_struct *queue;
};

struct workqueue_struct *make_workqueue(const char *name);
#define alloc_workqueue(name, ...) make_workqueue(name)
#define alloc_ordered_workqueue alloc_workqueue
#define destroy_workqueue(queue) ((void)(queue))
#define system_unbound_wq NULL /* only for a device's removal */
void flush_workqueue(struct workqueue_struct *queue);

#define INIT_WORK(work, f) (*(work) = (struct work_struct){ .function = (f) })
#define INIT_DELAYED_WORK(delayed, f) (*(delayed) = (struct delayed_work){ .work.function = (f) })
#define work_pending(work) ((work)->link.next != NULL)
#define execute_in_process_context(f, ew) f(&(ew)->work)
bool queue_work(struct workqueue_struct *queue, struct work_struct *work);
void queue_delayed_work(struct workqueue_struct *queue, struct delayed_work *delayed, unsigned long delay);
void cancel_delayed_work(struct delayed_work *delayed);
/* Takes the work off its queue, and waits if it is running. */
void cancel_work_sync(struct work_struct *work);

/* Runs each of rxe's queued items once. Returns work_waits(). */
bool run_work(void);
bool work_waits(void);
#define cond_resched() run_work()
