/* Steps compiled policies with no C library: as WebAssembly, or as a Linux program for ARM64.
   A request is four 32-bit words (the policy, the agents, and the seed's halves) and then the
   observations, masks and state. The reply is the actions and the state. */
#include "policies.h"

static union {
    struct { uint32_t policy, agents; int64_t seed; } head;
    float numbers[1 << 20];
} request;
static float reply[1 << 21];
static bool masks[1 << 16];
static char workspace[1 << 24];

void *request_address(void) { return &request; }
void *reply_address(void) { return reply; }

/* How many floats the reply has, or -1 for a refusal. */
int answer(void) {
    const policy_entry *const policy = &policies[request.head.policy];
    const size_t agents = request.head.agents, action_size = agents * policy->action_size;
    const float *const observations = request.numbers + 4, *next = observations + agents * policy->observation_size;
    for (size_t i = 0; i < agents * policy->mask_size; ++i) masks[i] = *next++ > 0;
    for (size_t i = 0; i < agents * policy->state_size; ++i) reply[action_size + i] = *next++;
    if (policy->step(workspace + 1, agents, observations, masks, reply + action_size, request.head.seed, reply)) return -1;
    return (int)(action_size + agents * policy->state_size);
}

#ifdef __aarch64__
enum { READ = 63, WRITE = 64, EXIT = 93 };

static long system_call(long number, long a, void *b, long c) {
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = (long)b, x2 __asm__("x2") = c;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
    return x0;
}

void _start(void) {
    for (char *end = (char *)&request;;) {
        const long count = system_call(READ, 0, end, (char *)(&request + 1) - end);
        if (count <= 0) break;
        end += count;
    }
    const long size = answer();
    system_call(EXIT, size < 0 || system_call(WRITE, 1, reply, 4 * size) != 4 * size, 0, 0);
}
#endif
