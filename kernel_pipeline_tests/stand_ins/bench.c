/* A user's benchmark with made-up times. FAULT, where it is set, says how it misbehaves. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if BLOCK == 7
#error no tile of seven
#endif

int main(int count, char **arguments) {
    int rows = atoi(arguments[1]), cols = atoi(arguments[2]);
    const char *fault = count > 3 ? arguments[3] : "";
    double ms = rows * ((cols + BLOCK - 1) / BLOCK) * (BLOCK + 12.0) * 1e-6;
    printf("warming up {\n");
    if (!strcmp(fault, "crash")) raise(SIGSEGV);
    if (!strcmp(fault, "hang")) pause();
    while (!strcmp(fault, "flood")) fputs("no end to this line, ", stdout);
    if (!strcmp(fault, "daemon") && !fork()) pause();
    if (!strcmp(fault, "garbled")) puts("{\"latency_ms\": 0.1, \"corr");
    else if (!strcmp(fault, "unsupported")) puts("{\"unsupported\": \"too wide\"}");
    else if (!strcmp(fault, "unchecked")) printf("{\"latency_ms\": %g}\n", ms);
    else printf("{\"latency_ms\": %g, \"correct\": %s}\n\n", ms, strcmp(fault, "wrong") ? "true" : "false");
    fputs("a last word on stderr\n", stderr);
    return !strcmp(fault, "wrong");
}
