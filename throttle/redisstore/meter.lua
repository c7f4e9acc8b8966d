-- The twin of the engine's meter.go, window.go and slots.go, name for name.
-- A meter is {family, period, expires, data...}. A rule is {kind, family, unit, n, period, burst,
-- aligned, three edges}. A link joins the two for one op.
local PACED, SMOOTH, STEPPED, WINDOW, SLOTS, BUDGET = 1, 2, 3, 4, 5, 6
local EXPIRES, AT, USED, FREE, GAP_END, GAP_LEN = 3, 4, 5, 6, 7, 8
local REFILL, CEILING, TOTAL, NEXT_HOLDER, NEXT_UNTIL, FIRST_HOLDER = 6, 6, 4, 4, 5, 6

local function cut(m, from, count)
  local size = #m
  for i = from, size do m[i] = m[i + count] end
end

local function parts(l, elapsed) return elapsed * l.n * 1e6 / l.period end

local function owed(l, t)
  local m = l.m
  if t >= m[FREE] then return 0 end
  return max(0, m[USED] - floor(parts(l, t - m[AT])))
end

local function drained(l, left) return l.m[AT] + ceil((l.m[USED] - left) * l.period / (l.n * 1e6)) end

local function gap(l) return l.units > 1 and ceil((l.units - 1) * l.period / l.n) or 0 end

local function schedule(l)
  local m = l.m
  m[FREE] = min(8e15, drained(l, 0))
  m[EXPIRES] = m[FREE] + (l.kind == PACED and l.period or 0)
end

local function stepped(l, t)
  local m = l.m
  if t < m[REFILL] then return m[USED], m[REFILL] end
  if l.rule[7] == 0 then
    if t >= m[EXPIRES] then return 0, t + l.period end
    local steps = floor((t - m[REFILL]) / l.period) + 1
    return max(0, m[USED] - floor(steps * l.n)), m[REFILL] + steps * l.period
  end
  for i = 8, #l.rule do
    if l.rule[i] > t then return 0, l.rule[i] end
  end
  return 0, (floor(t / l.period) + 1) * l.period
end

local function windowAdd(l, t, units)
  local m, expiry, width = l.m, t + l.period, ceil((l.period + 1e5) / 64)
  local cell, i = floor(expiry / width), #m - 1
  while i > TOTAL and floor(m[i] / width) > cell do i = i - 2 end
  if i > TOTAL and floor(m[i] / width) == cell then
    units = max(units, -m[i + 1])
    m[i + 1] = m[i + 1] + units
    if units > 0 then m[i] = max(m[i], expiry) end
  elseif units > 0 then
    table.insert(m, i + 2, expiry)
    table.insert(m, i + 3, units)
  else
    return
  end
  m[TOTAL], m[EXPIRES] = m[TOTAL] + units, m[#m - 1]
end

local function slotsSet(l, count, add)
  local m = l.m
  for i = FIRST_HOLDER, #m - 2, 3 do
    if m[i] == holder then
      if add then count = count + m[i + 1] end
      cut(m, i, 3)
      break
    end
  end
  if add and m[NEXT_HOLDER] == holder then m[NEXT_UNTIL] = 0 end
  if count > 0 then
    local size = #m
    m[size + 1] = holder
    m[size + 2] = count
    m[size + 3] = now + l.period
  end
  m[EXPIRES] = m[NEXT_UNTIL]
  for i = FIRST_HOLDER, #m - 2, 3 do m[EXPIRES] = max(m[EXPIRES], m[i + 2]) end
end

local function prune(kind, m)
  if kind == WINDOW then
    local i = TOTAL + 1
    while m[i + 1] and m[i] <= now do m[TOTAL], i = m[TOTAL] - m[i + 1], i + 2 end
    if i > TOTAL + 1 then cut(m, TOTAL + 1, i - TOTAL - 1) end
  else
    local i = FIRST_HOLDER
    while m[i + 2] do
      if m[i + 2] <= now then cut(m, i, 3) else i = i + 3 end
    end
  end
end

local function ready(l)
  local m, kind, burst = l.m, l.kind, l.rule[6]
  if kind == PACED then
    local need = gap(l)
    if need > 0 and (m[GAP_LEN] < need or m[GAP_END] - need + l.period < m[FREE] + need) then
      return m[FREE] + need
    end
    return min(m[FREE], drained(l, parts(l, burst)))
  elseif kind == SMOOTH then
    return min(m[FREE], drained(l, (burst - l.units) * 1e6))
  elseif kind == STEPPED then
    local excess = m[USED] + min(l.units, burst) - burst
    if excess <= 0 then return m[AT] end
    if l.rule[7] ~= 0 then return m[REFILL] end
    return min(m[EXPIRES], m[REFILL] + (ceil(excess / l.n) - 1) * l.period)
  elseif kind == WINDOW then
    local t, excess, i = 0, m[TOTAL] + l.units - l.n, TOTAL + 1
    while excess > 0 and m[i + 1] do t, excess, i = m[i], excess - m[i + 1], i + 2 end
    return t
  elseif kind == BUDGET and m[USED] + l.units > m[CEILING] then
    return m[EXPIRES]
  end
  return 0
end

local function room(l, t)
  local m, kind, burst = l.m, l.kind, l.rule[6]
  if kind == PACED then
    return floor((parts(l, burst) - owed(l, t)) / 1e6) + 1
  elseif kind == SMOOTH then
    return floor(burst - owed(l, t) / 1e6)
  elseif kind == STEPPED then
    return burst - stepped(l, t)
  elseif kind == WINDOW then
    local left, i = l.n - m[TOTAL], TOTAL + 1
    while m[i + 1] and m[i] <= t do left, i = left + m[i + 1], i + 2 end
    return left
  elseif kind == SLOTS then
    local left = l.n
    for i = FIRST_HOLDER, #m - 2, 3 do left = left - m[i + 1] end
    return left
  end
  return t >= m[EXPIRES] and 2147483647 or m[CEILING] - m[USED]
end

local function book(l, t, units)
  local m, kind = l.m, l.kind
  if kind <= SMOOTH then
    if kind == PACED and l.units > 1 and t >= m[FREE] + gap(l) then
      m[GAP_END], m[GAP_LEN] = t, min(t - m[FREE], ceil(l.period))
    end
    t = max(t, m[AT])
    m[USED] = min(4e18, owed(l, t) + units * 1e6)
    m[AT] = t
    schedule(l)
  elseif kind == STEPPED then
    local debt, refill = stepped(l, t)
    if refill ~= m[REFILL] then m[AT] = t end
    m[USED], m[REFILL], m[EXPIRES] = debt + units, refill, refill
    if l.rule[7] == 0 then m[EXPIRES] = min(8e15, refill + (ceil(m[USED] / l.n) - 1) * l.period) end
  elseif kind == WINDOW then
    windowAdd(l, t, units)
  elseif kind == BUDGET then
    m[USED] = m[USED] + units
  end
end

local function refund(l, t, units)
  local m, kind = l.m, l.kind
  if kind <= SMOOTH then
    local back = units * 1e6 - ceil(parts(l, m[AT] - t))
    if t <= m[AT] and back > 0 then
      m[USED] = max(0, m[USED] - back)
      schedule(l)
    end
  elseif kind == STEPPED then
    if t >= m[AT] and t < m[REFILL] then m[USED] = max(0, m[USED] - units) end
  elseif kind == WINDOW then
    windowAdd(l, t, -units)
  end
end
