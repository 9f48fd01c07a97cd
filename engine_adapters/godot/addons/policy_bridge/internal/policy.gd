extends RefCounted
## Where actions come from: a server, or a compiled script. One step is open at a time.
##
## By itself it is a policy that could not be had, and answers every call with `failure`.

const PBBatch := preload("batch.gd")
const PBDescription := preload("description.gd")
const PBResult := preload("../result.gd")

## The code of a policy that is not ready yet, and has not failed either.
const STARTING := "starting"

## Null until [method describe] has succeeded, and a new object for each revision.
var description: PBDescription
var failure: PBResult

var _success := PBResult.new()


## Does whatever work is possible without waiting.
func poll() -> void:
	pass


## Makes sure that `description` is current, waiting no longer than the deadline.
func describe(_deadline_usec: int) -> PBResult:
	return failure if failure else _success


func begin_step(_batch: PBBatch) -> void:
	pass


## Whether the game can work while a step is taken, and a second request costs it little.
func works_alongside() -> bool:
	return false


## Hears how many agents share it, whenever one joins.
func expect_agents(_count: int) -> void:
	pass


## Whether [method finish_step] would return without waiting.
func is_answered() -> bool:
	return true


func finish_step(_deadline_usec: int) -> PBResult:
	return failure


## The last timeout while its reply is overdue, or null. Asking again would only add to the queue.
func backlog() -> PBResult:
	return null


## Where the policy runs and how it is doing, in words.
func status() -> String:
	return "unavailable"


func close() -> void:
	failure = PBResult.new("closed", "The client is closed. Make a new one.")
