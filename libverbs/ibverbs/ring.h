/* The client's side of the rings in internal/queue, which documents their fields. */
#pragma once

#include <infiniband/verbs.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "protocol.h"

struct ring_control {
	_Alignas(64) _Atomic uint32_t produced;
	_Alignas(64) _Atomic uint32_t consumed;
	_Alignas(64) _Atomic uint32_t signal; /* a send queue's state, or what a completion queue is armed for */
	_Alignas(64) char entries[];
};

enum { ARMED_FOR_SOLICITED = 1, ARMED_FOR_ANY = 2 };

struct send_entry {
	uint64_t id;
	uint8_t op;
	uint8_t flags;
	uint16_t count; /* segments, or inline bytes */
	uint32_t immediate;
	uint64_t remote_addr;
	uint32_t rkey;
	uint32_t access;
	uint64_t swap_or_add;
	uint64_t compare;
	uint32_t address_handle;
	uint32_t remote_qpn;
	uint32_t qkey;
	uint32_t padding;
	struct ibv_sge segments[];
};

struct receive_entry {
	uint64_t id;
	uint32_t count;
	uint32_t padding;
	struct ibv_sge segments[];
};

struct completion_entry {
	uint64_t id;
	uint8_t status;
	uint8_t kind;
	uint8_t flags;
	uint8_t over_ipv6;
	uint32_t length;
	uint32_t immediate;
	uint32_t qpn;
	uint32_t source_qpn;
	uint32_t more_padding;
};

struct doorbell {
	_Atomic uint64_t groups;
	_Atomic uint32_t need_wakeup;
	_Alignas(64) _Atomic uint64_t words[ROCED_SLOTS / 64];
};
_Static_assert(sizeof(struct doorbell) == ROCED_DOORBELL_SIZE, "layout");

struct ring {
	struct ring_control *control; /* NULL if there is no ring */
	uint32_t depth, stride;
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
