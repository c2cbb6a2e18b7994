// A library whose function FUNCTION reads the file PATH. The compiler's command line defines both.
#include <fcntl.h>
#include <unistd.h>

static void FUNCTION(void) {
    char buffer[256];
    int descriptor = open(PATH, O_RDONLY);
    while (read(descriptor, buffer, sizeof buffer) > 0) {}
    close(descriptor);
}

void run_plugin(int read_count) {
    while (read_count--) FUNCTION();
}
