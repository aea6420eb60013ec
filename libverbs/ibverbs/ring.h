/* The client's side of the rings in internal/queue. */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "protocol.h"
#include "ring_layout.h"

struct ring {
	struct ring_control *control; /* NULL if there is no ring */
	uint32_t depth, stride, payloads;
	bool in_window; /* or else it has a mapping of its own */
	pthread_mutex_t lock;
};

static inline void *ring_entry(const struct ring *ring, uint32_t index)
{
	return ring->control->entries + (size_t)(index & (ring->depth - 1)) * ring->stride;
}

static inline uint32_t ring_produced(const struct ring *ring)
{
	return atomic_load_explicit(&ring->control->produced, memory_order_relaxed);
}

/* Returns the entry that the producer may fill at an index, or NULL if the ring is full. */
static inline void *ring_vacancy(const struct ring *ring, uint32_t index)
{
	if (index - atomic_load_explicit(&ring->control->consumed, memory_order_acquire) >= ring->depth)
		return NULL;
	return ring_entry(ring, index);
}

/* Sequentially consistent, since the doorbell and the queue pair's state are read next. */
static inline void ring_publish(struct ring *ring, uint32_t index)
{
	atomic_store(&ring->control->produced, index);
}

static inline void set_bit(_Atomic uint64_t *word, unsigned bit)
{
	if (!(atomic_load(word) >> bit & 1))
		atomic_fetch_or(word, UINT64_C(1) << bit);
}

/* Marks a slot, and reports whether the caller must wake the engine. */
static inline bool doorbell_ring(struct doorbell *doorbell, uint32_t slot)
{
	set_bit(&doorbell->words[slot / 64], slot % 64);
	set_bit(&doorbell->groups, slot / (ROCED_SLOTS / 64));
	return atomic_load(&doorbell->need_wakeup) && atomic_exchange(&doorbell->need_wakeup, 0);
}

/* Another thread may deliver it, when it ends the buffer's region. */
static inline bool has_payload(const struct completion_entry *entry)
{
	return __atomic_load_n(&entry->has_payload, __ATOMIC_ACQUIRE);
}
