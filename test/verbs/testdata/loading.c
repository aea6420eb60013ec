/* Lists the devices of the libibverbs that its argument names, or of the one that it was linked with. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdio.h>

int main(int count, char **arguments)
{
	void *library = dlopen(arguments[1], RTLD_NOW);

	if (!library) {
		fprintf(stderr, "%s\n", dlerror());
		return 1;
	}
	struct ibv_device **(*list)(int *) = dlsym(library, "ibv_get_device_list");
	for (struct ibv_device **device = list(NULL); device && *device; device++)
		printf("found %s\n", (*device)->name);
	return 0;
}
