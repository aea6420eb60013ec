/* A libibverbs with a call that roced has never heard of, or with -DPROVIDER a library that needs it. */
int future_call(void);

#ifdef PROVIDER
int provide(void) { return future_call(); }
#else
int future_call(void) { return 0; }
#endif
