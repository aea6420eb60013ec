libraries += librdmacm.so.1

$(OUT)/librdmacm.so.1: $(wildcard rdmacm/*.[ch] *.h) $(WORK)/librdmacm.map $(OUT)/libibverbs.so.1
	$(compile) $(filter %.c,$^) $(OUT)/libibverbs.so.1 -fno-semantic-interposition \
		-Wl,--version-script=$(WORK)/librdmacm.map,-rpath,'$$ORIGIN'
