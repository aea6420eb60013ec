#include <pthread.h>

#include "rig.h"

static void *reach_neighbour(void *pd)
{
	struct ibv_ah_attr attr = { .is_global = 1, .port_num = 1, .grh.dgid.raw = { [10] = 0xff, 0xff, 192, 0, 2, 2 } };

	return ibv_create_ah(pd, &attr);
}

/* The test says when the lookup is under way, and lets the neighbour answer only after our line. */
void silent_neighbour(struct rig *rig)
{
	pthread_t thread;
	void *ah;

	CHECK(!pthread_create(&thread, NULL, reach_neighbour, rig->pd));
	CHECK(getchar() == '\n');
	struct ibv_pd *pd = ibv_alloc_pd(rig->context);

	CHECK(pd && !ibv_dealloc_pd(pd));
	puts("served");
	CHECK(!pthread_join(thread, &ah) && ah && !ibv_destroy_ah(ah));
}
