/* Writes the actions of one call, and then times a round of calls for each line that it reads. */
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "Timed.h"

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(int count, char **arguments) {
    if (count != 3) return 1;
    const size_t agents = (size_t)atoi(arguments[1]);
    const int steps = atoi(arguments[2]);
    const size_t inputs = agents * TIMED_OBSERVATION_SIZE, outputs = agents * TIMED_ACTION_SIZE;
    float *const observations = malloc(inputs * sizeof(float)), *const actions = malloc(outputs * sizeof(float));
    void *const workspace = malloc(Timed_workspace_size());
    FILE *const source = fopen("observations.bin", "rb"), *const target = fopen("actions.bin", "wb");
    if (fread(observations, sizeof(float), inputs, source) != inputs) return 1;
    if (Timed_step(workspace, agents, observations, NULL, NULL, -1, actions)) return 1;
    if (fwrite(actions, sizeof(float), outputs, target) != outputs || fclose(target)) return 1;
    for (char line[64]; fgets(line, sizeof line, stdin);) {
        const double start = microseconds();
        for (int step = 0; step < steps; ++step) {
            if (Timed_step(workspace, agents, observations, NULL, NULL, -1, actions)) return 1;
        }
        printf("@%f\n", (microseconds() - start) / steps);
        fflush(stdout);
    }
    return 0;
}
