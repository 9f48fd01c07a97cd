// What the C++ core promises beyond the conformance suite. test_scenarios.py runs each by name.

#include <array>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <map>
#include <policy_bridge/decoder.hpp>
#include <policy_bridge/policy.hpp>
#include <thread>

using namespace policy_bridge;
using namespace std::chrono_literals;

#define EXPECT(...) ((__VA_ARGS__) ? void() : fail(__LINE__, #__VA_ARGS__))
#define SCENARIO(name)                                  \
  void name();                                          \
  const bool name##_listed = (scenarios[#name] = name); \
  void name()

static std::atomic<long> allocations;

void* operator new(std::size_t size) { return ++allocations, std::malloc(size); }
void* operator new(std::size_t size, const std::nothrow_t&) noexcept { return operator new(size); }
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }

namespace {

static_assert(!std::is_copy_constructible_v<Policy> &&
              std::is_nothrow_move_constructible_v<Policy>);
static_assert(std::is_copy_constructible_v<Agent> && std::is_copy_constructible_v<Actions>);

std::map<std::string, void (*)()> scenarios;
/// The peer of the scenarios that need one.
std::string address;

constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

void fail(int line, const char* claim) {
  std::fprintf(stderr, "scenarios.cpp:%d: %s\n", line, claim);
  std::exit(1);
}

bool holds(Span<float> values, std::initializer_list<float> expected) {
  return std::equal(values.begin(), values.end(), expected.begin(), expected.end());
}

bool says(const Status& status, const char* code, const char* words) {
  return status.code == code && status.message.find(words) != std::string::npos;
}

Options patient() {
  Options options;
  options.timeout = 60s;
  return options;
}

/// Shaped like the compiler's output. `speed` is the sum of all observations ever seen.
struct Car {
  static const char* description() {
    return R"({"name": "car", "revision": "1", "state_size": 1, "decision_period": 3,
      "observations": [{"name": "x", "space": {"type": "box", "shape": [1]}}],
      "actions": [
        {"name": "speed", "mask_size": 0, "space": {"type": "box", "shape": [2], "low": [-9, 2], "high": 99}},
        {"name": "gear", "mask_size": 4, "space": {"type": "discrete", "n": 4, "start": -1}},
        {"name": "lamps", "mask_size": 4, "space": {"type": "multi_binary", "n": 2}}]})";
  }

  const char* step(const float* observations, const bool* masks, float* state, float* actions) {
    if (observations[0] == 13) return "unlucky";
    actions[0] = actions[1] = state[0] += observations[0];
    actions[2] = !masks || masks[3] ? 2 : -1;
    actions[3] = actions[4] = !masks || masks[5] ? 1 : 0;
    return nullptr;
  }
};

/// Answers with its observations, joined.
struct Mirror {
  static const char* description() {
    return R"({"name": "mirror", "revision": "2", "state_size": 0, "observations": [
        {"name": "pixels", "space": {"type": "box", "shape": [2], "dtype": "uint8"}},
        {"name": "cell", "space": {"type": "multi_discrete", "nvec": [3, 2], "start": [1, 0]}},
        {"name": "foes", "space": {"type": "box", "shape": [2, 2]}, "variable_length": true}],
      "actions": [{"name": "all", "space": {"type": "box", "shape": [8]}}]})";
  }

  static const char* step(const float* observations, const bool*, float*, float* actions) {
    std::memcpy(actions, observations, 8 * sizeof(float));
    return nullptr;
  }
};

Status drive(Policy& policy, Agent& agent, float x) {
  agent.observe("x", {x});
  return policy.step(agent);
}

SCENARIO(actions_are_found_by_name_and_a_copy_never_changes) {
  Policy policy = Policy::compiled<Car>();
  Agent agent;
  EXPECT(agent.actions().empty() && agent.actions().list().empty());
  EXPECT(drive(policy, agent, 5).ok());
  const Actions first = agent.actions();
  EXPECT(drive(policy, agent, 1).ok());
  EXPECT(holds(first["speed"], {5, 5}) && holds(agent.actions()["speed"], {6, 6}));
  EXPECT(first.choice("gear") == 2 && first.choice("lamps", 1) == 1);
  EXPECT(first["Speed"].empty() && !first.choice("speed") && !first.choice("lamps", 2));
}

SCENARIO(hold_keeps_the_last_actions_but_never_a_masked_choice) {
  Policy policy = Policy::compiled<Car>();
  Agent agent;
  EXPECT(drive(policy, agent, 5).ok());
  EXPECT(says(drive(policy, agent, 13), "bad_output", "unlucky") && !agent.status().ok());
  EXPECT(holds(agent.actions()["speed"], {5, 5}) && agent.actions().choice("gear") == 2);
  agent.mask("gear", {false, false, true, false});
  agent.mask("lamps", {true, true, true, false});
  EXPECT(!drive(policy, agent, 13).ok());
  EXPECT(agent.actions().choice("gear") == 1 && holds(agent.actions()["lamps"], {1, 0}));
  EXPECT(drive(policy, agent, 1).ok() && agent.status().ok());
  EXPECT(holds(agent.actions()["speed"], {6, 6}));
}

SCENARIO(neutral_is_nearest_to_zero_within_bounds_and_masks) {
  Options options;
  options.fallback = Fallback::neutral;
  Policy policy = Policy::compiled<Car>(options);
  Agent agent;
  EXPECT(drive(policy, agent, 5).ok() && !drive(policy, agent, 13).ok());
  EXPECT(holds(agent.actions()["speed"], {0, 2}) && agent.actions().choice("gear") == 0);
  agent.mask("gear", {false, false, true, true});
  agent.mask("lamps", {false, true, true, true});
  EXPECT(!drive(policy, agent, 13).ok());
  EXPECT(agent.actions().choice("gear") == 1 && holds(agent.actions()["lamps"], {1, 0}));
  agent.mask("gear", {true, false, true, true});
  EXPECT(!drive(policy, agent, 13).ok() && agent.actions().choice("gear") == -1);
}

SCENARIO(a_reset_agent_forgets_its_memory_and_has_nothing_to_hold) {
  Policy policy = Policy::compiled<Car>();
  Agent agent;
  EXPECT(drive(policy, agent, 5).ok());
  agent.reset();
  EXPECT(!drive(policy, agent, 13).ok() && holds(agent.actions()["speed"], {0, 2}));
  EXPECT(drive(policy, agent, 4).ok() && holds(agent.actions()["speed"], {4, 4}));
}

SCENARIO(a_refused_mask_leaves_no_action_at_all) {
  Policy policy = Policy::compiled<Car>();
  Agent agent;
  EXPECT(drive(policy, agent, 5).ok());
  agent.mask("gear", std::vector<bool>(4, false));
  EXPECT(says(drive(policy, agent, 1), "bad_mask", "allows nothing") && agent.actions().empty());
}

SCENARIO(one_agents_mistake_or_mask_does_not_reach_the_others) {
  Policy policy = Policy::compiled<Car>();
  std::vector<Agent> agents(4);
  for (Agent& agent : agents) agent.observe("x", {3});
  agents[1].observe("x", {not_a_number});
  agents[2].mask("gear", {true, true, true, false});
  agents[3].observe("x", {7});
  EXPECT(says(policy.step(agents), "bad_observation", "NaN"));
  EXPECT(agents[0].status().ok() && !agents[1].status().ok() && agents[2].status().ok());
  EXPECT(holds(agents[1].actions()["speed"], {0, 2}) &&
         holds(agents[3].actions()["speed"], {7, 7}));
  EXPECT(agents[0].actions().choice("gear") == 2 && agents[2].actions().choice("gear") == -1);
  EXPECT(agents[3].actions().choice("gear") == 2);
}

SCENARIO(agents_keep_their_memory_as_they_join_leave_and_change_places) {
  Policy policy = Policy::compiled<Car>();
  Agent first, second;
  EXPECT(drive(policy, first, 5).ok());
  first.observe("x", {1});
  second.observe("x", {3});
  EXPECT(policy.step(std::array{&second, &first}).ok());
  EXPECT(holds(first.actions()["speed"], {6, 6}) && holds(second.actions()["speed"], {3, 3}));
  EXPECT(policy.step(Span<Agent*>()).ok());
}

SCENARIO(a_step_uses_up_its_observations) {
  Policy policy = Policy::compiled<Car>();
  Agent agent;
  EXPECT(drive(policy, agent, 5).ok());
  EXPECT(says(policy.step(agent), "bad_observation", "'x': missing"));
  Inputs gathered;
  gathered.observe("x", {2});
  agent.swap_inputs(gathered);
  EXPECT(policy.step(agent).ok() && holds(agent.actions()["speed"], {7, 7}));
}

SCENARIO(observations_are_converted_only_where_nothing_is_lost) {
  Policy policy = Policy::compiled<Mirror>();
  Agent agent;
  const auto step_with = [&](const char* name, const auto& values) {
    agent.observe("pixels", std::array<std::uint8_t, 2>{255, 7});
    agent.observe("cell", std::array<std::int64_t, 2>{3, 0});
    agent.observe("foes", {0.5f, 2});
    agent.observe(name, values);
    return policy.step(agent);
  };
  using Floats = std::vector<float>;
  EXPECT(step_with("pixels", Floats{0, 255}).ok());
  EXPECT(holds(agent.actions()["all"], {0, 255, 3, 0, 0.5f, 2, 0, 0}));
  EXPECT(step_with("foes", Floats{}).ok());
  EXPECT(holds(agent.actions()["all"], {255, 7, 3, 0, 0, 0, 0, 0}));
  EXPECT(says(step_with("pixels", Floats{0.5f, 1}), "bad_observation", "from 0 to 255"));
  EXPECT(says(step_with("pixels", Floats{256, 1}), "bad_observation", "got 256"));
  EXPECT(says(step_with("cell", Floats{0, 0}), "bad_observation", "from 1 to 3"));
  EXPECT(says(step_with("foes", Floats(3)), "bad_observation", "up to 2 rows of 2"));
  EXPECT(says(step_with("foes", Floats(6)), "bad_observation", "got 6"));
  EXPECT(says(step_with("foes", std::vector<std::uint8_t>(2)), "bad_observation", "got bytes"));
}

SCENARIO(an_agent_that_changes_policy_starts_afresh) {
  Policy car = Policy::compiled<Car>(), same = Policy::compiled<Car>();
  Policy mirror = Policy::compiled<Mirror>();
  Agent agent;
  EXPECT(drive(car, agent, 5).ok() && drive(same, agent, 1).ok());
  EXPECT(holds(agent.actions()["speed"], {6, 6}));
  EXPECT(!mirror.step(agent).ok() && agent.actions()["all"].size() == 8);
  EXPECT(drive(car, agent, 3).ok() && holds(agent.actions()["speed"], {3, 3}));
}

std::string decisions(Policy& policy) {
  std::string pattern;
  Agent agent;
  for (int tick = 0; tick < 7; ++tick)
    pattern += policy.tick() && drive(policy, agent, 1).ok() ? 'x' : '.';
  return pattern;
}

SCENARIO(the_decision_period_is_the_policys_and_another_draws_one_warning) {
  std::vector<std::string> warnings;
  Options options;
  options.on_warning = [&](const std::string& text) { warnings.push_back(text); };
  Policy trained = Policy::compiled<Car>(options);
  EXPECT(decisions(trained) == "x..x..x" && warnings.empty());
  options.decision_period = 2;
  Policy chosen = Policy::compiled<Car>(options);
  EXPECT(decisions(chosen) == "x.x.x.x");
  EXPECT(warnings.size() == 1 && warnings[0].find("trained with 3") != std::string::npos);
}

/// Shaped like today's compiled class. Each agent's action is the size of its crowd, and the seed.
template <bool requires_mask>
struct Camera {
  static constexpr std::size_t workspace_size = 100;

  static std::string description() {
    return std::string(R"({"name": "camera", "revision": "3", "state_size": 0, "observations": [
        {"name": "eye", "unit_pixels": true, "space": {"type": "box", "shape": [3, 20, 20]}}],
      "actions": [{"name": "call", "space": {"type": "box", "shape": [2]}},
        {"name": "door", "mask_size": 2, "space": {"type": "discrete", "n": 2}, "masks": ")") +
           (requires_mask ? "required" : "expected") + "\"}]}";
  }

  static const char* step_crowd(void* workspace, std::size_t agents, const float* observations,
                                const bool*, float*, std::int64_t seed, float* actions) {
    std::memset(workspace, 0, workspace_size);
    for (std::size_t agent = 0; agent < agents; ++agent, actions += 3) {
      actions[0] = static_cast<float>(agents);
      actions[1] = static_cast<float>(seed);
      actions[2] = 1;
    }
    return observations[1199] == 13 ? "unlucky" : nullptr;
  }

  static const char* error_code(const char*) { return "bad_state"; }
};

void look(Agent& agent, float brightness, bool with_mask = true) {
  std::vector<float> pixels(1000);
  pixels.resize(1200, brightness);
  agent.observe("eye", pixels);
  if (with_mask) agent.mask("door", {true, true});
}

SCENARIO(a_crowd_is_one_call_with_its_seed_and_a_refusal_keeps_its_code) {
  Policy policy = Policy::compiled<Camera<false>>();
  std::vector<Agent> agents(3);
  const auto step = [&](float brightness) {
    for (Agent& agent : agents) look(agent, brightness);
    return policy.step(agents);
  };
  EXPECT(step(0).ok() && holds(agents[2].actions()["call"], {3, -1}));
  policy.set_seed(5);
  EXPECT(step(0).ok() && holds(agents[2].actions()["call"], {3, 5}));
  EXPECT(says(step(13), "bad_state", "unlucky"));
}

SCENARIO(missing_masks_and_pixels_up_to_255_each_draw_one_warning) {
  std::vector<Status> warnings;
  Options options;
  options.on_warning = [&](const std::string& text) { warnings.push_back({"", text}); };
  Policy policy = Policy::compiled<Camera<false>>(options);
  Agent agent;
  for (const float brightness : {0.0f, 1.5f, 200.0f, 255.0f}) {
    look(agent, brightness);
    EXPECT(policy.step(agent).ok());
  }
  EXPECT(warnings.size() == 1 && says(warnings[0], "", "'eye': expected pixels from 0 to 1, got 200"));
  for (int step = 0; step < 2; ++step) {
    look(agent, 1, false);
    EXPECT(policy.step(agent).ok());
  }
  EXPECT(warnings.size() == 2 && says(warnings[1], "", "'door' was trained with a mask"));
}

SCENARIO(only_the_agent_that_lacks_a_required_mask_is_refused) {
  Policy policy = Policy::compiled<Camera<true>>();
  std::vector<Agent> agents(2);
  look(agents[0], 1, false);
  look(agents[1], 1);
  EXPECT(says(policy.step(agents), "bad_mask", "'door': the sidecar requires it"));
  EXPECT(agents[0].actions().empty() && agents[1].actions().choice("door") == 1);
}

SCENARIO(a_class_of_the_first_release_refuses_a_seed_and_a_broken_description) {
  struct Broken : Car {
    static const char* description() { return "{"; }
  };
  Policy policy = Policy::compiled<Car>(), broken = Policy::compiled<Broken>();
  Agent agent;
  policy.set_seed(1);
  EXPECT(says(drive(policy, agent, 1), "cannot_sample", "deterministic"));
  EXPECT(says(drive(broken, agent, 1), "bad_input", "compile") && agent.actions().empty());
}

SCENARIO(a_malformed_address_is_refused_by_name) {
  for (const char* text : {"", "localhost", "ipc:///tmp/a:1", "tcp://:1", "tcp://127.0.0.1:0",
                           "tcp://127.0.0.1:65536", "tcp://127.0.0.1:1x"}) {
    EXPECT(says(Policy::connect({text}).describe(1s), "bad_input", "tcp://HOST:PORT"));
  }
}

SCENARIO(the_decoder_empties_its_actions_when_it_refuses) {
  Decoder decoder;
  Actions actions;
  const float good[] = {1, 2}, bad[] = {not_a_number, 2};
  EXPECT(says(decoder.decode({}, actions), "bad_input", "load()"));
  EXPECT(decoder
             .load(R"({"format_version": 1, "outputs": [{"name": "o", "width": 2}], "actions": [
    {"name": "a", "space": {"type": "Discrete", "n": 2}, "output": "o", "columns": [0, 1],
     "rules": ["ARGMAX"]}]})")
             .ok());
  EXPECT(says(decoder.load("[]"), "bad_input", "policy-bridge init"));
  EXPECT(decoder.decode(std::array{Output{"o", good}}, actions).ok());
  const long before = allocations;
  EXPECT(decoder.decode(std::array{Output{"o", good}}, actions).ok() && actions.choice("a") == 1);
  EXPECT(allocations == before);
  EXPECT(!decoder.decode(std::array{Output{"o", bad}}, actions).ok() && actions.empty());
}

void expect_no_allocation(Policy& policy, void (*prepare)(Agent&)) {
  std::vector<Agent> agents(50);
  long before = 0;
  for (int step = 0; step < 50; ++step) {
    if (step == 1) before = allocations;
    if (step == 20) agents[3].reset();
    for (Agent& agent : agents) prepare(agent);
    EXPECT(policy.step(agents).ok());
  }
  EXPECT(before > 0 && allocations == before);
}

SCENARIO(compiled_steps_allocate_nothing) {
  Policy policy = Policy::compiled<Car>();
  expect_no_allocation(policy, [](Agent& agent) {
    agent.observe("x", {1});
    agent.mask("gear", {true, false, true, true});
  });
}

// The rest need a peer or an input, and are run by tests of their own.

void observe_lamps(Agent& agent) { agent.observe("obs", {0, 1, 0}); }

SCENARIO(with_served_steps) {
  Policy policy = Policy::connect({address, "recurrent"}, patient());
  expect_no_allocation(policy, [](Agent& agent) {
    observe_lamps(agent);
    agent.mask("action", {true, false, true, true});
  });
}

SCENARIO(with_seed) {
  Policy policy = Policy::connect({address, "mixed"}, patient());
  policy.set_seed((std::uint64_t{1} << 53) - 1);
  Agent agent;
  for (int step = 0; step < 4; ++step) {
    EXPECT(!policy.step(agent).ok());
    agent.observe("coin", {0.1f, 0});
    agent.observe("velocity", {0, 0});
    EXPECT(policy.step(agent).ok());
    for (const float value : agent.actions()["move"]) std::printf("%.9g\n", value);
  }
}

SCENARIO(with_small_reply_limit) {
  Policy policy = Policy::connect({address, "mixed", "", 100});
  EXPECT(says(policy.describe(60s), "bad_reply", "max_reply_bytes is 100"));
}

Status echo(Policy& policy, Agent& agent) {
  agent.observe("x \"é\"", {10, 20});
  return policy.step(agent);
}

SCENARIO(with_request_pending) {
  Options options;
  options.timeout = 24h;
  Policy policy = Policy::connect({address}, options);
  Agent agent;
  Status status;
  std::thread stepping([&] { status = echo(policy, agent); });
  std::getchar();
  policy.close();
  stepping.join();
  EXPECT(says(status, "closed", "has been closed") && holds(agent.actions()["y/方向"], {0, 0}));
  EXPECT(echo(policy, agent).code == "closed");
}

SCENARIO(with_slow_description) {
  Options options;
  options.timeout = 1ms;
  Policy policy = Policy::connect({address}, options);
  Agent agent;
  while (!policy.description()) {
    EXPECT(agent.actions().empty());
    const Status status = echo(policy, agent);
    EXPECT(status.ok() || status.code == "timeout");
  }
}

SCENARIO(with_connection_pending) {
  Options options;
  options.timeout = 300ms;
  Policy policy = Policy::connect({address}, options);
  Agent agent;
  const auto start = std::chrono::steady_clock::now();
  for (int tick = 0; tick < 30; ++tick) EXPECT(says(echo(policy, agent), "timeout", "running"));
  const auto spent = std::chrono::steady_clock::now() - start;
  EXPECT(spent > 250ms && spent < 15 * options.timeout);
}

SCENARIO(with_two_agents_at_most) {
  Policy policy = Policy::connect({address}, patient());
  std::vector<Agent> agents(3);
  EXPECT(says(policy.step(agents), "too_large", "at most 2"));
  EXPECT(echo(policy, agents[0]).ok());
}

SCENARIO(with_bad_description) {
  Policy policy = Policy::connect({address}, patient());
  Agent agent;
  const Status status = echo(policy, agent);
  EXPECT(status.code == "bad_reply" && agent.actions().empty());
  std::puts(status.message.c_str());
}

SCENARIO(with_sidecar) {
  std::string contents;
  for (int byte; (byte = std::getchar()) != EOF;) contents += static_cast<char>(byte);
  Decoder decoder;
  Actions actions;
  const float numbers[] = {3, 4};
  EXPECT(decoder.load(contents).ok());
  EXPECT(decoder.decode(std::array{Output{"方向", numbers}, Output{"b \"q\"", numbers}}, actions)
             .ok());
  for (const ActionInfo& action : actions.list()) std::puts(action.name.c_str());
}

}  // namespace

int main(int count, char** arguments) {
  if (count > 2) address = arguments[2];
  scenarios.at(arguments[1])();
}
