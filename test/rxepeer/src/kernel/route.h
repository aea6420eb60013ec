/* Addresses and routes, as the connection manager sees them. */
#pragma once

#define PROT_SOCK 1024
#define get_net(net) (net)
#define put_net(net) ((void)(net))
#define net_eq(a, b) ((a) == (b))
#define read_pnet(net) (&init_net)

/* Only cma.c keeps state for each namespace. */
struct pernet_operations {
	int (*init)(struct net *);
	void (*exit)(struct net *);
	unsigned int *id;
	size_t size;
};
int register_pernet_subsys(struct pernet_operations *operations);
#define unregister_pernet_subsys(operations) ((void)0)
#define net_generic(net, id) ((net)->generic)
#define inet_get_local_port_range(net, low, high) (*(low) = 32768, *(high) = 60999)

#define ipv4_is_zeronet(address) ((address) == 0)
#define ipv4_is_loopback(address) (ntohl(address) >> 24 == IN_LOOPBACKNET)
#define ipv4_is_lbcast(address) ((address) == INADDR_BROADCAST)
#define ipv6_addr_any(address) IN6_IS_ADDR_UNSPECIFIED(address)
#define ipv6_addr_loopback(address) IN6_IS_ADDR_LOOPBACK(address)
#define ipv6_addr_cmp(a, b) memcmp(a, b, sizeof(struct in6_addr))
#define ipv6_addr_set(address, ...) (*(address) = (struct in6_addr){ .s6_addr32 = { __VA_ARGS__ } })
#define IPV6_ADDR_LINKLOCAL 0x20
#define ipv6_addr_type(address) (IN6_IS_ADDR_LINKLOCAL(address) << 5)
u16 ip_fast_csum(const void *header, unsigned int words);

struct net_device *dev_get_by_index(struct net *net, int index);
#define dev_get_by_index_rcu dev_get_by_index

/* A look-up succeeds if the host has a route through the interface. */
struct fib_result { struct net_device *dev; };
#define FIB_RES_DEV(result) ((result).dev)
int fib_lookup(struct net *net, struct flowi4 *flow, struct fib_result *result, int flags);
struct inet6_dev { struct net_device *dev; };
struct rt6_info { struct inet6_dev *rt6i_idev; };
struct rt6_info *rt6_lookup(struct net *net, const struct in6_addr *to, const struct in6_addr *from, int interface,
			    const struct sk_buff *skb, int strict);
#define ip6_rt_put(route) ((void)0)
