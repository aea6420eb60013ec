/* The kernel's view of the address space. Nothing here allocates or locks, since other threads may be frozen. */
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

#include "sharing.h"

/* PROCMAP_QUERY, of Linux 6.11, which older headers lack. */
struct query {
	uint64_t size, query_flags, address, start, end, flags, page_size, offset, inode;
	uint32_t major, minor, name_size, build_id_size;
	uint64_t name, build_id;
};
#define QUERY _IOWR('f', 17, struct query)
enum { QUERY_SHARED = 8, QUERY_COVERING_OR_NEXT = 16 };

void maps_open(struct maps *maps, struct range addresses)
{
	*maps = (struct maps){ .rest = addresses, .fd = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC) };
	maps->failed = maps->fd < 0;
}

/* Reports whether the walk missed nothing. */
bool maps_close(struct maps *maps)
{
	if (maps->fd >= 0)
		close(maps->fd);
	return !maps->failed;
}

static bool names_io_ring(const char *text)
{
	return strstr(text, "/[aio]") || strstr(text, "[io_uring]");
}

static bool query(struct maps *maps, struct mapping *mapping)
{
	struct query q = { .size = sizeof(q), .query_flags = QUERY_COVERING_OR_NEXT, .address = maps->rest.start };

	if (maps->named_shared) {
		q.query_flags |= QUERY_SHARED;
		q.name = (uintptr_t)maps->text;
		q.name_size = sizeof(maps->text);
	}
	if (ioctl(maps->fd, QUERY, &q)) {
		maps->as_text = errno != ENOENT;
		return false;
	}
	*mapping = (struct mapping){
		.addresses = { q.start, q.end }, .offset = q.offset, .inode = q.inode, .device = makedev(q.major, q.minor),
		.protection = q.flags & (PROT_READ | PROT_WRITE | PROT_EXEC), .shared = q.flags & QUERY_SHARED,
		.huge = q.page_size != (uint64_t)getpagesize(), .io_ring = q.name_size && names_io_ring(maps->text),
	};
	return true;
}

/* Cuts a long line short. */
static bool read_line(struct maps *maps, char *line, size_t size)
{
	for (size_t length = 0;;) {
		if (maps->taken == maps->filled) {
			ssize_t n = read(maps->fd, maps->text, sizeof(maps->text));

			if (n <= 0) {
				maps->failed = n < 0;
				return false;
			}
			maps->taken = 0;
			maps->filled = n;
		}
		char next = maps->text[maps->taken++];

		if (next == '\n') {
			line[length] = 0;
			return true;
		}
		if (length < size - 1)
			line[length++] = next;
	}
}

static bool parse(struct maps *maps, struct mapping *m)
{
	char line[160], rights[5];
	unsigned major, minor;

	do {
		if (!read_line(maps, line, sizeof(line)))
			return false;
		maps->failed = sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %x:%x %" SCNu64, &m->addresses.start,
				      &m->addresses.end, rights, &m->offset, &major, &minor, &m->inode) != 7;
		if (maps->failed)
			return false;
	} while (m->addresses.end <= maps->rest.start);
	m->device = makedev(major, minor);
	m->protection = (rights[0] == 'r' ? PROT_READ : 0) | (rights[1] == 'w' ? PROT_WRITE : 0) | (rights[2] == 'x' ? PROT_EXEC : 0);
	m->shared = rights[3] == 's';
	m->huge = strstr(line, "/anon_hugepage");
	m->io_ring = names_io_ring(line);
	return true;
}

/* Gives the whole of the next mapping that overlaps the addresses. */
bool maps_next(struct maps *maps, struct mapping *mapping)
{
	if (maps->failed || !length_of(maps->rest))
		return false;
	bool found = !maps->as_text && query(maps, mapping);

	if (maps->as_text)
		found = parse(maps, mapping);
	if (!found || mapping->addresses.start >= maps->rest.end)
		return false;
	maps->rest.start = mapping->addresses.end;
	return true;
}

/* Reports whether a device may be writing to the program's pages while no thread waits for it. */
bool has_io_ring(void)
{
	struct mapping mapping = { 0 };
	struct maps maps;

	maps_open(&maps, ALL_ADDRESSES);
	maps.named_shared = true;
	while (!mapping.io_ring && maps_next(&maps, &mapping)) {}
	return !maps_close(&maps) || mapping.io_ring;
}

struct mapping part_at(struct mapping mapping, struct range addresses)
{
	addresses = intersect(addresses, mapping.addresses);
	mapping.offset += addresses.start - mapping.addresses.start;
	mapping.addresses = addresses;
	return mapping;
}

struct mapping part_of_file(struct mapping mapping, struct range offsets)
{
	offsets = intersect(offsets, offsets_of(&mapping));
	uint64_t start = mapping.addresses.start + (offsets.start - mapping.offset);

	return part_at(mapping, (struct range){ start, start + length_of(offsets) });
}
