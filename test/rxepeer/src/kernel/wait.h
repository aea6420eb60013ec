/* Sleeping: wait queues, mutexes and completions. A sleeper drops the big lock, and every wake-up wakes all. */
#pragma once

void wake_sleepers(void);
/* Sleeps until the next wake-up, or for a time at most. */
void sleep_once(unsigned long ms);
/* Sleeps until the next wake-up, or a signal, which gives -EINTR. */
int sleep_interruptibly(void);
void mdelay(unsigned int ms);

#define FOREVER (3600 * HZ)
#define sleep_until(condition) ({ while (!(condition)) sleep_once(FOREVER); })

typedef struct { } wait_queue_head_t;
#define init_waitqueue_head(queue) ((void)(queue))
#define wait_event_interruptible(queue, condition) ({ \
	int e_ = 0; \
	while (!e_ && !(condition)) \
		e_ = sleep_interruptibly(); \
	e_; })

struct mutex { bool held; };
#define DEFINE_MUTEX(name) struct mutex name
#define mutex_init(mutex) ((mutex)->held = false)
#define mutex_destroy(mutex) ((void)(mutex))
#define mutex_lock_nested(mutex, depth) mutex_lock(mutex)
void mutex_lock(struct mutex *mutex);
void mutex_unlock(struct mutex *mutex);

struct completion { bool done; };
#define init_completion(c) ((c)->done = false)
#define completion_done(c) ((c)->done)
#define wait_for_completion(c) sleep_until((c)->done)
void complete(struct completion *c);
bool wait_for_completion_timeout(struct completion *c, unsigned long timeout);

/* Evaluates a call of the program's under the big lock. */
#define SYSTEM_CALL(expression) ({ begin_call(); __auto_type c_ = (expression); end_call(); c_; })
void begin_call(void);
void end_call(void);
/* Waits for the calls under way. Those that sleep interruptibly, and other threads' later ones, never return. */
void begin_exit(void);
