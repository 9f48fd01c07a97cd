extends RefCounted
## The PolicyBridge node's properties as they hold in this tick, with what Sync adds to them.

enum PBRuntime { AUTOMATIC, SERVER, COMPILED }
## Whether there is a Sync node that does not train, and whom it lets play.
enum PBSyncMode { ABSENT, HUMAN, POLICY }

const PBKeyOrder := preload("key_order.gd")

var tree: SceneTree
var group: StringName
var sync_mode := PBSyncMode.ABSENT

var model_path: String
var runtime := PBRuntime.AUTOMATIC
var address: String
var policy_name: String
var token: String
var waits_for_server := true
var key_order := PBKeyOrder.new()

## 0 follows the policy.
var decision_period := 0
var deadline_usec := 0
var holds_actions := true
var is_pipelined := false
var is_spread := false
var decides_when_masked := false
var sampling_seed := -1


## All that decides which policy an agent gets, but for the agent's own properties.
func routing() -> Array:
	return [model_path, runtime, address, policy_name, token]
