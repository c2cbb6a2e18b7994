// Loads two libraries alternately at one address. Arguments: the load count, and the reads per load.
#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "expected LOAD_COUNT READ_COUNT");
    void *previous_address = NULL;
    int reuse_count = 0;
    for (int index = 0; index < atoi(argv[1]); index++) {
        void *library = dlopen(index % 2 ? "./version.so" : "./loadavg.so", RTLD_NOW);
        if (!library) errx(1, "dlopen: %s", dlerror());
        void (*run_plugin)(int) = dlsym(library, "run_plugin");
        reuse_count += run_plugin == previous_address;
        previous_address = run_plugin;
        run_plugin(atoi(argv[2]));
        dlclose(library);
    }
    if (reuse_count == 0) errx(1, "no library was loaded at the address of the previous one");
    return 0;
}
