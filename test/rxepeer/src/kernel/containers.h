/* The kernel's own lists and red-black trees. */
#pragma once

struct list_head { struct list_head *next, *prev; };
struct hlist_head { struct hlist_node *first; };
struct hlist_node { struct hlist_node *next, **pprev; };

/* A removed item's next is NULL, which is how work items and timers tell that they are not queued. */
#define LIST_POISON1 NULL
#define LIST_POISON2 NULL

#define smp_load_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
#define smp_store_release(p, value) __atomic_store_n(p, value, __ATOMIC_RELEASE)
#define rcu_assign_pointer(p, value) ((p) = (value))
#define rcu_dereference_raw(p) (p)

#include <linux/list.h>
#include <linux/rbtree.h>
