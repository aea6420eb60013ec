/*
 * Maps the rings. Linux allows a process about 65,000 mappings, fewer than it may have queues, so rings share windows
 * onto the session's ring memory. Only one that crosses a window's edge has a mapping of its own.
 */
#include <sys/mman.h>

#include "objects.h"

void *map_ring_memory(struct context *context, uint64_t offset, size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, context->ring_fd, offset);

	return memory == MAP_FAILED ? NULL : memory;
}

static char *window_at(struct context *context, size_t number)
{
	char *window = context->windows[number], *earlier = NULL;

	if (window || !(window = map_ring_memory(context, number * RING_WINDOW, RING_WINDOW)) ||
	    atomic_compare_exchange_strong(&context->windows[number], &earlier, window))
		return window;
	munmap(window, RING_WINDOW);
	return earlier;
}

void unmap_windows(struct context *context)
{
	for (size_t i = 0; i < RING_WINDOWS; i++)
		if (context->windows[i])
			munmap(context->windows[i], RING_WINDOW);
}

static size_t ring_size(const struct ring *ring)
{
	return sizeof(*ring->control) + (size_t)ring->depth * ring->stride + ring->payloads * sizeof(struct payload);
}

int ring_map(struct ibv_context *context, struct ring *ring, struct roced_ring place)
{
	size_t number = place.offset / RING_WINDOW, within = place.offset % RING_WINDOW;

	ring->depth = place.depth;
	ring->stride = place.stride;
	ring->payloads = place.payloads;
	char *window = number < RING_WINDOWS && within + ring_size(ring) <= RING_WINDOW ? window_at(context_of(context), number) : NULL;

	ring->in_window = window;
	ring->control = window ? window + within : map_ring_memory(context_of(context), place.offset, ring_size(ring));
	return ring->control ? 0 : errno;
}

void ring_unmap(struct ring *ring)
{
	if (ring->control && !ring->in_window)
		munmap(ring->control, ring_size(ring));
	ring->control = NULL;
}
