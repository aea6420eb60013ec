/* Work queues. */

struct workqueue_struct {
	struct list_head link, works;
	struct work_struct *running;
};

static struct workqueue_struct rxe_queue = { .works = LIST_HEAD_INIT(rxe_queue.works) };
static LIST_HEAD(threaded_queues);

static void run_first(struct workqueue_struct *queue)
{
	struct work_struct *work = list_first_entry(&queue->works, struct work_struct, link);

	list_del(&work->link);
	queue->running = work;
	work->function(work);
	queue->running = NULL;
}

static void *serve(void *argument)
{
	struct workqueue_struct *queue = argument;

	big_lock();
	for (;;) {
		sleep_until(!list_empty(&queue->works));
		run_first(queue);
		wake_sleepers();
	}
	return NULL;
}

struct workqueue_struct *make_workqueue(const char *name)
{
	if (!strcmp(name, "rxe_wq"))
		return &rxe_queue;

	struct workqueue_struct *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return NULL;
	INIT_LIST_HEAD(&queue->works);
	list_add(&queue->link, &threaded_queues);
	return start_thread(serve, queue) ? NULL : queue;
}

void flush_workqueue(struct workqueue_struct *queue)
{
	sleep_until(list_empty(&queue->works) && !queue->running);
}

bool queue_work(struct workqueue_struct *queue, struct work_struct *work)
{
	if (work_pending(work))
		return false;
	list_add_tail(&work->link, &queue->works);
	if (queue != &rxe_queue)
		wake_sleepers();
	return true;
}

static void end_delay(struct timer_list *timer)
{
	struct delayed_work *delayed = from_timer(delayed, timer, timer);

	queue_work(delayed->queue, &delayed->work);
}

void queue_delayed_work(struct workqueue_struct *queue, struct delayed_work *delayed, unsigned long delay)
{
	delayed->queue = queue;
	delayed->timer.function = end_delay;
	if (delay)
		mod_timer(&delayed->timer, jiffies + delay);
	else
		queue_work(queue, &delayed->work);
}

void cancel_delayed_work(struct delayed_work *delayed)
{
	del_timer_sync(&delayed->timer);
	if (work_pending(&delayed->work))
		list_del(&delayed->work.link);
}

void cancel_work_sync(struct work_struct *work)
{
	struct workqueue_struct *queue;

	if (work_pending(work))
		list_del(&work->link);
	list_for_each_entry(queue, &threaded_queues, link)
		sleep_until(queue->running != work);
}

bool work_waits(void)
{
	return !list_empty(&rxe_queue.works);
}

bool run_work(void)
{
	for (size_t left = list_count_nodes(&rxe_queue.works); left && work_waits(); left--)
		run_first(&rxe_queue);
	return work_waits();
}
