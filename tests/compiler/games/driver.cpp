// Uses compiled policies as a game does, and prints one line for each thing that it finds.
#include <cerrno>
#include <cstdio>
#include <cstdlib>

// Unreal and Windows define these.
#define check(x) not_a_function
#define verify(x) not_a_function
#include "adder.hpp"
#include "awkward.hpp"
#include "every_space.hpp"
#include "gambler.hpp"
#include "zoo.hpp"

static int allocations = 0;

void* operator new(std::size_t size) {
    ++allocations;
    return std::malloc(size);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

static void act(Adder& policy, const Adder::Observations& observations, const Adder::Masks& masks) {
    Adder::Actions actions;
    if (const char* error = policy.act(observations, masks, actions)) {
        std::puts(error);
        return;
    }
    std::printf("%g %g %d %d %d\n", static_cast<double>(actions.move[0]),
                static_cast<double>(actions.move[1]), actions.pick, actions.lights[0], actions.lights[1]);
}

int main() {
    Adder policy;
    Adder::Observations observations;
    observations.speed = {4, -1};
    observations.gear = 2;
    Adder::Masks masks;
    act(policy, observations, masks);
    masks.pick[0] = false;
    act(policy, observations, masks);
    act(policy, {{4, -1}, 7}, masks);
    policy.reset();
    act(policy, observations, {});

    Awkward::Observations signs;
    signs.observation_class = signs.foo_bar_2 = {1};
    Awkward::Actions chosen;
    if (Awkward().act(signs, chosen)) return 1;
    std::printf("%d %d %d %d\n", chosen.action_class, chosen.action_int, chosen.foo_bar, chosen.foo_bar_2);

    float flat[Adder::observation_size] = {0, 0, 1}, state[1] = {}, actions[Adder::action_size];
    std::puts(policy.step(flat, nullptr, nullptr, actions));
    flat[0] = std::strtof("nan", nullptr);
    std::puts(policy.step(flat, nullptr, state, actions));

    std::puts(Adder::error_code(policy.step(flat, nullptr, state, actions)));

    static char workspace[Adder::workspace_size];
    float crowd[] = {4, -1, 2, 4, -1, 2}, states[] = {0, 4}, moves[2 * Adder::action_size];
    if (Adder::step_crowd(workspace, 2, crowd, nullptr, states, -1, moves)) return 1;
    const auto whole = [](float number) { return static_cast<int>(number); };
    std::printf("%d %d %d %d, remembering %d %d\n", whole(moves[0]), whole(moves[1]), whole(moves[5]),
                whole(moves[6]), whole(states[0]), whole(states[1]));

    static_assert(Gambler::can_sample && !Adder::can_sample);
    std::puts(Adder::error_code(Adder::step_crowd(workspace, 2, crowd, nullptr, states, 0, moves)));
    Gambler gambler;
    gambler.set_seed(9007199254740991);
    for (int step = 0; step < 3; ++step) {
        Gambler::Actions drawn;
        if (gambler.act({}, drawn)) return 1;
        std::printf("%.4f\n", static_cast<double>(drawn.move[1]));
    }

    Zoo::Actions results;
    if (Zoo().act({{0.5f, -1, 2, 3, -4, 0}}, results)) return 1;
    float total = 0;
    for (float number : results.y) total += number;
    std::printf("allocated %d\n%f\n", allocations, static_cast<double>(total));
}
