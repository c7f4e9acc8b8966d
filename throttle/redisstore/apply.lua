-- The twin of the engine's apply.go, gather.go and turn.go.

-- What the ops at hand have in common. Each verb has its own use for the argument.
local flags, ahead, argument, layout, ops
-- The rules in force for one op, with their meters and keys, and its gates by scope. Those of the shared scope come first.
local rules, meters, keys, gates = {}, {}, {}, {}
local out, size, opTag, blocked = {now}, 1, 0, {}

local function has(flag) return flags % (2 * flag) >= flag end

local function put(kind, detail, a, b)
  local n = size
  out[n + 1], out[n + 2], out[n + 3], size = detail * PER_DETAIL + opTag + kind, a, b, n + 3
end

local function step(r) return r and r[KIND] and r[KIND] <= SMOOTH and floor(r[UNITS] * r[RULE_PERIOD] / r[N]) or 0 end

local function putWait(at, r) put(A_WAIT, r and r[INDEX] * MOST_SCOPES + r[SCOPE] or 0, at, step(r)) end

-- Adds the rules of one scope to the count that are bound. It returns the new count, and whether the scope is amended.
local function bind(scope, key, count)
  local all, isAmended, gate, margin = layout[scope], amended[key], false, false
  local candidates = isAmended and all or all.configured
  if isAmended then gate, margin = liveNote(key, GATE_NOTE), liveNote(key, MARGIN_NOTE) end
  gates[scope] = gate
  for i = 1, #candidates do
    local rule, m = candidates[i], nil
    local r = rule
    if isAmended then
      local kind = rule[KIND]
      if margin or gate and kind == PACED then r = amend(rule, gate, margin) end
      if kind == BUDGET or r[N] > 0 and (kind ~= SLOTS or r[UNITS] ~= 0) then
        m = meter(key, all, rule[READY] and rule or equip(rule, 0), kind ~= BUDGET)
      end
    else
      m = meter(key, all, rule, true)
    end
    if m then
      local prune = r[PRUNE]
      count = count + 1
      rules[count], meters[count], keys[count] = r, m, key
      if prune then prune(m) end
    end
  end
  return count, isAmended
end

-- Returns a wait, with the gate of a scope in place of its rule if that stops the op.
local function block(scope, at, r)
  local gate = gates[scope]
  local probing = gate and gate[PROBING_UNTIL] > now
  if not gate or probing and gate[PROBER] == holder and has(PROBE) then return at, r end
  if gate[UNTIL] > now then return max(at, gate[UNTIL]), {[SCOPE] = scope - 1, [INDEX] = PAUSED} end
  if probing and not (r and r[INDEX] == PAUSED) then return at, {[SCOPE] = scope - 1, [INDEX] = PROBING} end
  return at, r
end

-- Runs a group of Takes. In ops, each is a count and then a key for each scope.
local function take()
  local scopes, horizon, earliest, queued, detail, gathers = #layout, now + ahead, now + argument, has(QUEUED), has(DETAIL), has(GATHERS)
  local sharedKey, shared, sharedAmended, pushes -- what is bound for the shared scope serves the next op too
  for op = 1, #ops, 1 + scopes do
    local behind
    for scope = queued and scopes or 0, 1, -1 do
      if blocked[ops[op + scope]] then behind = scope end
    end
    if behind then
      put(AN_OUTCOME, BEHIND, 0, behind - 1)
    else
      if ops[op + 1] ~= sharedKey then
        sharedKey = ops[op + 1]
        shared, sharedAmended = bind(1, sharedKey, 0)
        pushes = shared > 0 and rules[1][KIND] == PACED
      end
      local bound, anyAmended, count = shared, sharedAmended, ops[op]
      for scope = 2, scopes do
        local more, isAmended = bind(scope, ops[op + scope], bound)
        bound, anyAmended = more, anyAmended or isAmended
      end

      local left = count
      while left > 0 do
        local sharedAt, ownAt, sharedBy, ownBy, sharedShut, ownShut = earliest, now, nil, nil, false, false
        for i = 1, bound do
          local r, m = rules[i], meters[i]
          local t = r[READY](m, r[UNITS])
          if t == NO_SLOT then
            t = horizon + 1
            if has(STARVED) then
              if m[NEXT_UNTIL] <= now or m[NEXT_HOLDER] == holder then
                m[NEXT_HOLDER], m[NEXT_UNTIL], m[EXPIRES] = holder, now + NEXT_LASTS, max(m[EXPIRES], now + NEXT_LASTS)
              end
              dirty[keys[i]] = true
            end
          end
          local kept = anyAmended and liveNote(keys[i], GATHER_NOTE)
          if kept and kept[GATHERED_FAMILY] == r[RULE_FAMILY] and r[UNITS] ~= 0 and not (gathers and kept[GATHERER] == holder) then
            t = max(t, max(horizon, kept[GATHERED_AT]) + GATHER_RECHECK)
          end
          if i <= shared then
            if t > sharedAt then sharedAt, sharedBy = t, r end
          elseif t > ownAt then
            ownAt, ownBy = t, r
          end
        end
        if anyAmended then
          sharedAt, sharedBy = block(1, sharedAt, sharedBy)
          for scope = 2, scopes do ownAt, ownBy = block(scope, ownAt, ownBy) end
          sharedShut, ownShut = sharedBy and sharedBy[INDEX] < 0, ownBy and ownBy[INDEX] < 0
        end
        local t, run = sharedAt > ownAt and sharedAt or ownAt, left
        if t > now or sharedShut or ownShut then
          local ownHorizon = pushes and min(horizon, max(sharedAt, now + (has(OWN_TURN) and OWN_TURN_AHEAD or OWN_AHEAD))) or horizon
          if sharedShut or ownShut or sharedAt > horizon or ownAt > ownHorizon then
            local owns = not sharedShut and (ownShut or ownAt > max(ownHorizon, sharedAt))
            local by, key = owns and ownBy or sharedBy, ops[op + 1 + (owns and ownBy[SCOPE] or 0)]
            if queued then blocked[key] = true end
            if gathers and by and by[INDEX] >= 0 and by[KIND] <= WINDOW then
              local note = findOrAdd(key, NOTE, GATHER_NOTE, GATHER_BEGAN)
              if note[EXPIRES] <= now then note[GATHER_BEGAN] = now end
              if note[EXPIRES] <= now or note[GATHERER] == holder then
                note[GATHERER], note[GATHERED_FAMILY], note[GATHERED_AT] = holder, by[RULE_FAMILY], owns and ownAt or sharedAt
                note[EXPIRES], dirty[key], amended[key], sharedKey = now + GATHER_LASTS, true, true, nil
              end
            end
            put(AN_OUTCOME, owns and OWN_BLOCKED or SHARED_BLOCKED, ownHorizon - now, 0)
            putWait(sharedAt, sharedBy)
            putWait(ownAt, ownBy)
            break
          end
        end
        for i = 1, run > 1 and bound or 0 do
          local r = rules[i]
          if r[UNITS] > 0 then run = max(1, min(run, floor(r[ROOM](meters[i], t) / r[UNITS]))) end
        end
        for i = 1, bound do
          local r = rules[i]
          local units = r[UNITS]
          if units ~= 0 then
            r[BOOK](meters[i], t, run * units, units)
            dirty[keys[i]] = true
          end
        end
        for scope = 1, gathers and scopes or 0 do
          local note = liveNote(ops[op + scope], GATHER_NOTE)
          if note and note[GATHERER] == holder then
            note[GATHERER], note[GATHERED_FAMILY], note[EXPIRES], dirty[ops[op + scope]] = 0, NO_FAMILY, now + (now - note[GATHER_BEGAN]), true
          end
        end
        if run < count or t > now then put(A_RUN, 0, t, run) end
        left = left - run
      end

      local fewest, tightest, itsMeter, itsTokens
      for i = 1, (detail or anyAmended) and bound or 0 do
        local r, m = rules[i], meters[i]
        if anyAmended and r[KIND] == BUDGET then put(A_MARK, r[UNIT] - 1, m[USED], 0) end
        if detail then
          local tokens, units = r[ROOM](m, now), r[UNITS]
          if tokens < 0 then tokens = 0 end
          local requests = units > 1 and tokens / units or tokens
          if not fewest or requests < fewest then fewest, tightest, itsMeter, itsTokens = requests, r, m, tokens end
        end
      end
      if tightest then
        put(A_LEVEL, tightest[INDEX] * MOST_SCOPES + tightest[SCOPE], itsMeter[tightest[KIND] == PACED and FREE or EXPIRES], itsTokens)
      end
    end
    opTag = opTag + PER_OP
  end
end

-- Runs one op of another verb, which starts at ops[op].
local function apply(verb, op, unit, units)
  local count, key, bound = ops[op], ops[op + 1], 0
  local function note(which, fields)
    amended[key], dirty[key] = true, true
    return findOrAdd(key, NOTE, which, fields)
  end
  for scope = 1, verb ~= REPORT and #layout or 0 do bound = bind(scope, ops[op + scope], bound) end
  if verb == TURN then
    local free, slowest = now + ahead, nil
    for i = 1, bound do
      local r = rules[i]
      local t = r[READY](meters[i], r[UNITS])
      if step(r) > 0 and t > free then free, slowest = t, r end
    end
    if not slowest then return end
    local line, gap, at, given = findOrAdd(key, NOTE, LINE_NOTE, LAST_HOLDER), step(slowest), argument, 0
    if line[EXPIRES] <= now or now > line[MOVED_AT] + 2 * gap + LINE_GRACE then line[EXPIRES], line[MOVED_AT] = 0, now end
    if at <= now + ahead or at >= line[EXPIRES] then
      if at > 0 and at < line[EXPIRES] then
        line[MOVED_AT] = now
        if line[LAST_HOLDER] == holder then line[EXPIRES] = 0 end
      end
      at, given = max(line[EXPIRES], free), max(1, min(count, floor(TURN_WORTH / gap)))
      line[LAST_HOLDER], line[EXPIRES], dirty[key] = holder, min(MAX_TIME, at + given * gap), true
    end
    put(AN_OUTCOME, SHARED_BLOCKED, 0, 0)
    putWait(free, slowest)
    put(A_RUN, 0, at, given)
  elseif verb == ADJUST then
    for i = 1, bound do
      local r = rules[i]
      local amount, kind = r[UNITS], r[KIND]
      if amount ~= 0 and kind ~= SLOTS and kind ~= BUDGET then
        if amount < 0 then
          r[REFUND](meters[i], argument, -amount)
        else
          r[BOOK](meters[i], kind == WINDOW and argument + r[RULE_PERIOD] > now and argument or now, amount, 1)
        end
        dirty[keys[i]] = true
      end
    end
  elseif verb == HOLD then
    for i = 1, bound do rules[i][SET_COUNT](meters[i], count) end
    dirty[key] = true
  elseif verb == REPORT then
    for _, r in ipairs(layout[1]) do
      if r[KIND] == BUDGET and r[UNIT] == unit then
        local m = meter(key, layout[1], equip(r, 0), true)
        local mark = min(argument, m[USED])
        if mark >= m[AT] then m[AT], m[CEILING], m[EXPIRES] = mark, mark + count, now + ahead end
        amended[key], dirty[key] = true, true
      end
    end
  elseif verb == SWAP then
    local old = liveNote(key, GATE_NOTE)
    if old and old[REV] ~= argument then return put(AN_OUTCOME, CONFLICT, 0, 0) end
    local gate = note(GATE_NOTE, EXPIRES)
    for i = 1, #units do gate[EXPIRES + i] = units[i] end
    gate[EXPIRES] = gate[GATE_EXPIRES]
  elseif verb == WIDEN then
    local margin = note(MARGIN_NOTE, EXPIRES)
    margin[EXPIRES] = max(margin[EXPIRES], now + ahead)
  elseif verb == REMEMBER then
    note(REMEMBERED_NOTE, EXPIRES)[EXPIRES] = now + ahead
  else
    local m = states[key]
    while m do
      if verb == READ and m[EXPIRES] > now then
        put(A_METER, #m - EXPIRES, m[FAMILY], m[PERIOD])
        for i = EXPIRES, #m do out[size + 1], size = m[i], size + 1 end
      elseif verb == CLEAR and m[FAMILY] ~= argument and not (m[FAMILY] == NOTE and m[PERIOD] == GATE_NOTE) then
        m[EXPIRES], dirty[key] = 0, true
      end
      m = m[NEXT]
    end
  end
end
