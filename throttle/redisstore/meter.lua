-- The twin of the engine's meter.go, window.go and slots.go, name for name. Each kind of rule has a function that
-- makes its methods, so that a call pays only for the kinds that it uses. It returns the last field of a blank meter, and
--   ready(m, units), room(m, t), book(m, t, amount, units), refund(m, t, amount) and prune(m).

local function cut(m, from, count)
  for i = from, #m do m[i] = m[i + count] end
end

local function refilling(r, n, period, burst)
  local paced = r[KIND] == PACED
  local function owed(m, t)
    if t >= m[FREE] then return 0 end
    local at, left = m[AT], m[USED]
    if t ~= at then left = left - floor((t - at) * n * MICRO / period) end
    return left > 0 and left or 0
  end
  local function schedule(m, at, used)
    local free = at + ceil(used * period / (n * MICRO))
    if free > MAX_TIME then free = MAX_TIME end
    m[AT], m[USED], m[FREE], m[EXPIRES] = at, used, free, paced and free + period or free
  end
  local function ready(m, units)
    local free = m[FREE]
    if free <= now and units <= 1 then return free end
    if paced and units > 1 then
      local gap = ceil((units - 1) * period / n)
      if m[GAP_LEN] < gap or m[GAP_END] - gap + period < free + gap then return free + gap end
    end
    local allowed = paced and burst * n * MICRO / period or (burst - units) * MICRO
    local drained = m[AT] + ceil((m[USED] - allowed) * period / (n * MICRO))
    return drained < free and drained or free
  end
  local function room(m, t)
    if paced then return floor((burst * n * MICRO / period - owed(m, t)) / MICRO) + 1 end
    return floor(burst - owed(m, t) / MICRO)
  end
  local function book(m, t, amount, units)
    if paced and units > 1 and t >= m[FREE] + ceil((units - 1) * period / n) then
      m[GAP_END], m[GAP_LEN] = t, min(t - m[FREE], ceil(period))
    end
    if t < m[AT] then t = m[AT] end
    local used = owed(m, t) + amount * MICRO
    schedule(m, t, used < MAX_PARTS and used or MAX_PARTS)
  end
  local function refund(m, t, amount)
    local back = amount * MICRO - ceil((m[AT] - t) * n * MICRO / period)
    if t <= m[AT] and back > 0 then schedule(m, m[AT], max(0, m[USED] - back)) end
  end
  return paced and GAP_LEN or FREE, ready, room, book, refund
end

local function stepped(r, n, period, burst)
  local aligned = r[ALIGNED] ~= 0
  local function owed(m, t)
    local refill = m[REFILL]
    if t < refill then return m[USED], refill end
    if not aligned then
      if t >= m[EXPIRES] then return 0, t + period end
      local steps = floor((t - refill) / period) + 1
      return max(0, m[USED] - floor(steps * n)), refill + steps * period
    end
    for i = FIRST_EDGE, LAST_EDGE do
      if r[i] > t then return 0, r[i] end
    end
    return 0, (floor(t / period) + 1) * period
  end
  local function ready(m, units)
    local excess = m[USED] + (units < burst and units or burst) - burst
    if excess <= 0 then return m[AT] end
    if aligned then return m[REFILL] end
    return min(m[EXPIRES], m[REFILL] + (ceil(excess / n) - 1) * period)
  end
  local function room(m, t) return burst - owed(m, t) end
  local function book(m, t, amount)
    local debt, refill = owed(m, t)
    if refill ~= m[REFILL] then m[AT], m[REFILL] = t, refill end
    m[USED], m[EXPIRES] = debt + amount, aligned and refill or min(MAX_TIME, refill + (ceil((debt + amount) / n) - 1) * period)
  end
  local function refund(m, t, amount)
    if t >= m[AT] and t < m[REFILL] then m[USED] = max(0, m[USED] - amount) end
  end
  return REFILL, ready, room, book, refund
end

local function window(_, n, period, _, slack)
  local width = ceil((period + WINDOW_AHEAD) / WINDOW_CELLS)
  local function ready(m, units)
    local t, excess, i = 0, m[TOTAL] + units - n, TOTAL + 1
    while excess > 0 and m[i + 1] do t, excess, i = m[i] + slack, excess - m[i + 1], i + 2 end
    return t
  end
  local function room(m, t)
    local left, i = n - m[TOTAL], TOTAL + 1
    while m[i + 1] and m[i] + slack <= t do left, i = left + m[i + 1], i + 2 end
    return left
  end
  local function add(m, t, amount)
    local expiry = t + period
    local cell, i = floor(expiry / width), #m - 1
    while i > TOTAL and floor(m[i] / width) > cell do i = i - 2 end
    if i > TOTAL and floor(m[i] / width) == cell then
      amount = max(amount, -m[i + 1])
      m[i + 1] = m[i + 1] + amount
      if amount > 0 then m[i] = max(m[i], expiry) end
    elseif amount > 0 then
      table.insert(m, i + 2, expiry)
      table.insert(m, i + 3, amount)
    else
      return
    end
    m[TOTAL], m[EXPIRES] = m[TOTAL] + amount, m[#m - 1] + slack
  end
  local function prune(m)
    local i = TOTAL + 1
    while m[i + 1] and m[i] + slack <= now do m[TOTAL], i = m[TOTAL] - m[i + 1], i + 2 end
    if i > TOTAL + 1 then cut(m, TOTAL + 1, i - TOTAL - 1) end
  end
  return TOTAL, ready, room, add, function(m, t, amount) add(m, t, -amount) end, prune
end

-- Slots have no refund. In its place is the method that sets the holder's count.
local function slots(_, n, period)
  local function room(m)
    local left = m[NEXT_UNTIL] > now and m[NEXT_HOLDER] ~= holder and n - 1 or n
    local admitted = #m + 1 < FIRST_HOLDER + 3 * MAX_HOLDERS
    for i = FIRST_HOLDER, #m - 2, 3 do left, admitted = left - m[i + 1], admitted or m[i] == holder end
    return admitted and left or 0
  end
  local function set(m, count, add)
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
      m[size + 3] = now + period
    end
    m[EXPIRES] = m[NEXT_UNTIL]
    for i = FIRST_HOLDER, #m - 2, 3 do m[EXPIRES] = max(m[EXPIRES], m[i + 2]) end
  end
  local function prune(m)
    local i = FIRST_HOLDER
    while m[i + 2] do
      if m[i + 2] <= now then cut(m, i, 3) else i = i + 3 end
    end
  end
  local function ready(m) return room(m) < 1 and NO_SLOT or 0 end
  return NEXT_UNTIL, ready, room, function(m, _, amount) set(m, amount, true) end, set, prune
end

local function budget()
  local function ready(m, units) return m[USED] + units > m[CEILING] and m[EXPIRES] or 0 end
  local function room(m, t) return t >= m[EXPIRES] and UNLIMITED or m[CEILING] - m[USED] end
  return CEILING, ready, room, function(m, _, amount) m[USED] = m[USED] + amount end
end

local kinds = {refilling, refilling, stepped, window, slots, budget}

-- Gives a rule its methods. A Window counts its bookings for slack longer than they are stored.
local function equip(r, slack)
  r[LAST_FIELD], r[READY], r[ROOM], r[BOOK], r[REFUND], r[PRUNE] = kinds[r[KIND]](r, r[N], r[RULE_PERIOD], r[BURST], slack)
  return r
end
