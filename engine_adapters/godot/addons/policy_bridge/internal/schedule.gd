extends RefCounted
## Which agents of a crowd decide in which tick of the period.

const PBAgent := preload("agent.gd")
const PBRoster := preload("roster.gd")

var _rosters: Dictionary[int, PBRoster] = {}
var _turns: Dictionary[PBAgent, int] = {}
var _turn_count := 1
var _is_current := false


## To be called when agents come, go, pause or resume.
func invalidate() -> void:
	_is_current = false


## Who decides in this tick of the period, if the first `turn_count` ticks share the work; or null.
func roster_at(tick: int, turn_count: int, agents: Dictionary[PBAgent, bool]) -> PBRoster:
	if turn_count != _turn_count:
		_turn_count = turn_count
		_turns = {}
		_is_current = false
	if not _is_current:
		_is_current = true
		_arrange(agents)
	return _rosters.get(tick)


## An agent keeps its turn, so that its decisions stay one period apart.
func _arrange(agents: Dictionary[PBAgent, bool]) -> void:
	var groups := {}
	var newcomers: Array[PBAgent] = []
	var earlier := _turns
	var active := 0
	_turns = {}
	for agent: PBAgent in agents:
		if agent.is_paused:
			continue
		active += 1
		if earlier.has(agent):
			_assign(agent, earlier[agent], groups)
		else:
			newcomers.append(agent)
	var share := ceili(float(active) / _turn_count)
	var turn := 0
	for agent: PBAgent in newcomers:
		while groups.get(turn, []).size() >= share:
			turn = (turn + 1) % _turn_count
		_assign(agent, turn, groups)
		turn = (turn + 1) % _turn_count
	_rosters = {}
	for tick: int in groups:
		_rosters[tick] = PBRoster.new(groups[tick])


func _assign(agent: PBAgent, turn: int, groups: Dictionary) -> void:
	_turns[agent] = turn
	if not groups.has(turn):
		groups[turn] = [] as Array[PBAgent]
	groups[turn].append(agent)
