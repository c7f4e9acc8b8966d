-- The twin of the engine's state.go and margin.go: finding meters and notes, and what notes do to a rule.

local function find(key, family, period)
  local m = states[key]
  while m and (m[FAMILY] ~= family or m[PERIOD] ~= period) do m = m[NEXT] end
  return m
end

-- Returns the meter of a family and a period, which is made if it is missing, with at least so many fields.
local function findOrAdd(key, family, period, fields)
  local m, last = find(key, family, period), states[key]
  if not m then
    m = {false, 0, 0, family, period, 0, 0, 0, 0}
    for i = FREE, EXPIRES + 1, -1 do m[i] = nil end
    while last and last[NEXT] do last = last[NEXT] end
    if last then last[NEXT] = m else states[key] = m end
  end
  for i = #m + 1, fields do m[i] = 0 end
  return m
end

-- Returns a live meter that a rule of r's family has left, with another period, and makes it r's in place of expired.
local function takeOver(key, rules, r, expired)
  local m = states[key]
  while m do
    local free = m[FAMILY] == r[RULE_FAMILY] and m[EXPIRES] > now
    for i = 1, free and #rules or 0 do
      free = free and not (rules[i][RULE_FAMILY] == m[FAMILY] and rules[i][RULE_PERIOD] == m[PERIOD])
    end
    if free then
      if expired then expired[PERIOD] = m[PERIOD] end
      m[PERIOD], dirty[key] = r[RULE_PERIOD], true
      return m
    end
    m = m[NEXT]
  end
end

local function meter(key, rules, r, create)
  local family, period, last, first = r[RULE_FAMILY], r[RULE_PERIOD], r[LAST_FIELD], states[key]
  local m = first
  while m and (m[FAMILY] ~= family or m[PERIOD] ~= period) do m = m[NEXT] end
  local live = m and m[EXPIRES] > now
  if not live and first and (first ~= m or first[NEXT]) then
    live = takeOver(key, rules, r, m)
    m = live or m
  end
  if live and m[last] then return m end
  if not create then return nil end
  if not m or m[last + 1] then
    m = findOrAdd(key, family, period, last)
    cut(m, last + 1, #m)
  end
  for i = EXPIRES, last do m[i] = 0 end
  return m
end

local function liveNote(key, which)
  local m = find(key, NOTE, which)
  return m and m[EXPIRES] > now and m
end

-- Returns a copy of a rule as a gate and a margin, either of which may be missing, leave it.
local function amend(rule, gate, margin)
  local r, kind, n, period, burst, slack = {unpack(rule, 1, UNITS)}, rule[KIND], rule[N], rule[RULE_PERIOD], rule[BURST], 0
  if gate and kind == PACED then
    if gate[OVER_UNTIL] > now then n, period = gate[OVER_N], gate[OVER_PERIOD] end
    if gate[SLOW_UNTIL] > now then
      local x = max(0, now - gate[SLOW_FROM]) / gate[SLOW_SCALE]
      local slow = gate[SLOW_N] * (1 + x * x * x * x)
      if n == 0 or slow * period < n * gate[SLOW_PERIOD] then n, period = slow, gate[SLOW_PERIOD] end
    end
  end
  if margin then
    slack = ceil(ceil((margin[EXPIRES] - now) / STEP_LASTS) * MARGIN_STEP * min(period, JITTER_PERIOD))
    if kind == SMOOTH then burst = max(1, burst - ceil(n * slack / period)) end
    if kind == STEPPED then burst = max(1, burst - floor(n * slack / period)) end
    if kind <= SMOOTH then period = period + slack end
  end
  r[N], r[RULE_PERIOD], r[BURST] = n, period, burst
  return equip(r, slack)
end
