-- Names for numbers. The Go code puts each number in place of its name, so that they cost the script nothing.

-- Kinds of rule, verbs, flags, outcomes, and what a wait names in place of a rule: as in the engine.
local PACED, SMOOTH, STEPPED, WINDOW, SLOTS, BUDGET = 1, 2, 3, 4, 5, 6
local TAKE, ADJUST, HOLD, REPORT, READ, SWAP, CLEAR, REMEMBER, TURN, WIDEN = 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
local QUEUED, DETAIL, PROBE, STARVED, OWN_TURN, GATHERS = 1, 2, 4, 8, 16, 32
local SHARED_BLOCKED, OWN_BLOCKED, BEHIND, CONFLICT = 1, 2, 3, 4
local PAUSED, PROBING = -1, -2
-- The kinds of entry in the reply, and how its first number is made: as in reply.go.
local AN_OUTCOME, A_RUN, A_WAIT, A_MARK, A_LEVEL, A_METER = 0, 1, 2, 3, 4, 5
local PER_OP, PER_DETAIL, MOST_SCOPES = 8, 32768, 32

-- A rule. The script sets the fields from UNITS on.
local KIND, RULE_FAMILY, UNIT, N, RULE_PERIOD, BURST, SCOPE, INDEX = 1, 2, 3, 4, 5, 6, 7, 8
local ALIGNED, FIRST_EDGE, LAST_EDGE, UNITS, LAST_FIELD, READY, ROOM, BOOK, REFUND, PRUNE = 9, 10, 12, 13, 14, 15, 16, 17, 18, 19

-- A state is a list of meters, each of which points to the next. The data of one depends on its kind.
-- As it is read, the first meter starts with the state's header and its own size.
local NEXT, KEPT_UNTIL, SIZE, FAMILY, PERIOD, EXPIRES = 1, 2, 3, 4, 5, 6
local AT, USED, FREE, GAP_END, GAP_LEN = 7, 8, 9, 10, 11
local REFILL, CEILING, TOTAL, NEXT_HOLDER, NEXT_UNTIL, FIRST_HOLDER = 9, 9, 7, 7, 8, 9
-- A note is a meter that belongs to no rule. The gate is one.
local NOTE, GATE_NOTE, LINE_NOTE, MARGIN_NOTE, REMEMBERED_NOTE, GATHER_NOTE, KINDS_IN_FAMILY = 7, 0, 1, 2, 3, 4, 8
local MOVED_AT, LAST_HOLDER, GATHERER, GATHERED_FAMILY, GATHERED_AT, GATHER_BEGAN = 7, 8, 7, 8, 9, 10
local REV, GATE_EXPIRES, UNTIL, PROBING_UNTIL, PROBER = 7, 8, 9, 10, 11
local OVER_N, OVER_PERIOD, OVER_UNTIL, SLOW_N, SLOW_PERIOD, SLOW_UNTIL, SLOW_FROM, SLOW_SCALE = 12, 13, 14, 15, 16, 17, 18, 19
-- The size of a stored state's header, and its first three bytes, "[2,", as a number.
local HEADER_SIZE, FORMAT_MARK = 11, 2896475

-- What slots have in place of REFUND, and what their READY returns when none is free.
local SET_COUNT, NO_SLOT = 18, -1

local MICRO, MAX_PARTS, MAX_TIME, UNLIMITED = 1e6, 4e18, 8e15, 2147483647
local OWN_AHEAD, OWN_TURN_AHEAD, NEXT_LASTS, WINDOW_CELLS, WINDOW_AHEAD = 1e4, 25e3, 2e5, 64, 1e5
local TURN_WORTH, LINE_GRACE, GATHER_LASTS, GATHER_RECHECK = 15e3, 25e4, 15e5, 25e3
local MAX_HOLDERS, OLD_LEASE_GRACE, NO_FAMILY = 2000, 6e7, -1
local MARGIN_STEP, STEP_LASTS, JITTER_PERIOD = 0.0025, 3e7, 1e7
-- How many numbers one call may pack.
local PACK_AT_ONCE = 4000
