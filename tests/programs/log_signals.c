// Appends its parent's PID, then each signal's number and each input line, to the file `events`.
// With an argument, it first moves to a process group of its own.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static int log_fd;

static void log_signal(int number) {
    char line[] = {'0' + number / 10, '0' + number % 10, '\n'};
    write(log_fd, line, sizeof line);
}

int main(int argc, char **argv) {
    if (argc > 1) setpgid(0, 0);
    log_fd = open("events", O_WRONLY | O_CREAT | O_APPEND, 0644);
    struct sigaction action = {.sa_handler = log_signal, .sa_flags = SA_RESTART};
    sigfillset(&action.sa_mask);
    int numbers[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaction(numbers[i], &action, NULL);
    dprintf(log_fd, "%d\n", getppid());
    char line[256];
    while (fgets(line, sizeof line, stdin)) dprintf(log_fd, "%s", line);
    return 0;
}
