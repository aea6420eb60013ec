libraries += librdmacm.so.1 librdmacm.so

$(OUT)/librdmacm.so.1: $(wildcard rdmacm/*.[ch] *.h) rdmacm/exports.map $(OUT)/libibverbs.so.1
	$(compile) $(filter %.c,$^) $(OUT)/libibverbs.so.1 -fno-semantic-interposition \
		-Wl,--version-script=rdmacm/exports.map,-rpath,'$$ORIGIN'
