/* Completion timestamps and the device's clock. */
#include <time.h>

#include "rig.h"

enum { ROUNDS = 20 };

struct moment {
	uint64_t ticks, wall_clock;
};

static struct moment now(struct ibv_context *context)
{
	struct ibv_values_ex values = { .comp_mask = IBV_VALUES_MASK_RAW_CLOCK };
	struct timespec wall;

	CHECK(!ibv_query_rt_values_ex(context, &values) && values.comp_mask == IBV_VALUES_MASK_RAW_CLOCK);
	clock_gettime(CLOCK_REALTIME, &wall);
	return (struct moment){ values.raw_clock.tv_nsec, wall.tv_sec * UINT64_C(1000000000) + wall.tv_nsec };
}

/*
 * Each receive's time lies between its SEND's post and completion, long before it is polled. It stays with its entry
 * when the queue is resized, and when another queue pair's entries are taken from between.
 */
void timestamps(struct rig *rig)
{
	struct ibv_device_attr_ex device;
	struct ibv_cq_ex *stamped = ibv_create_cq_ex(rig->context, &(struct ibv_cq_init_attr_ex){
		.cqe = 2 * ROUNDS, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK,
	});
	struct ibv_cq *cq = ibv_cq_ex_to_cq(stamped);
	struct ibv_qp *senders[2], *receivers[2];
	struct moment marks[2 * ROUNDS + 1];

	CHECK(stamped && !ibv_query_device_ex(rig->context, NULL, &device));
	CHECK(device.hca_core_clock == 1000000 && device.completion_timestamp_mask == UINT64_MAX);
	CHECK(ibv_query_rt_values_ex(rig->context, &(struct ibv_values_ex){ .comp_mask = IBV_VALUES_MASK_RESERVED }) == EINVAL);
	for (int i = 0; i < 2; i++)
		connect_qps(senders[i] = new_qp(rig, IBV_QPT_RC, rig->cq, NULL), receivers[i] = new_qp(rig, IBV_QPT_RC, cq, NULL));
	marks[0] = now(rig->context);
	for (int i = 0; i < 2 * ROUNDS; i++) {
		rig->bytes[0] = i + 1;
		post_buffer(receivers[i % 2], i, rig->bytes + 1 + i, 1, rig->mr->lkey);
		CHECK(!post(senders[i % 2], IBV_WR_SEND, rig->bytes, 1, rig->mr->lkey, NULL, 0));
		expect(rig->cq, IBV_WC_SUCCESS);
		marks[i + 1] = now(rig->context);
	}
	CHECK(!ibv_resize_cq(cq, 8 * ROUNDS) && !ibv_destroy_qp(receivers[1]));
	for (int i = 0; i < 2 * ROUNDS; i += 2) {
		CHECK(!(i ? ibv_next_poll(stamped) : ibv_start_poll(stamped, &(struct ibv_poll_cq_attr){ 0 })));
		struct moment at = { ibv_wc_read_completion_ts(stamped), ibv_wc_read_completion_wallclock_ns(stamped) };

		CHECK(stamped->wr_id == (uint64_t)i && stamped->status == IBV_WC_SUCCESS && rig->bytes[1 + i] == i + 1);
		CHECK(marks[i].ticks < at.ticks && at.ticks < marks[i + 1].ticks);
		CHECK(marks[i].wall_clock < at.wall_clock && at.wall_clock < marks[i + 1].wall_clock);
	}
	CHECK(ibv_next_poll(stamped) == ENOENT);
	ibv_end_poll(stamped);
	CHECK(!ibv_destroy_qp(senders[0]) && !ibv_destroy_qp(senders[1]) && !ibv_destroy_qp(receivers[0]) && !ibv_destroy_cq(cq));
}
