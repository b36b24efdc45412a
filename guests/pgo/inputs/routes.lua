-- Shortest routes in a graph, and a report of them as text, `rounds` times.
local rounds = ...

local Queue = {}
Queue.__index = Queue

function Queue:push(place, distance)
  local at = #self + 1
  self[at] = { place = place, distance = distance }
  while at > 1 and self[at // 2].distance > distance do
    self[at], self[at // 2] = self[at // 2], self[at]
    at = at // 2
  end
end

function Queue:pop()
  local first, at = self[1], 1
  self[1] = self[#self]
  table.remove(self)
  while 2 * at <= #self do
    local child = 2 * at
    if child < #self and self[child + 1].distance < self[child].distance then child = child + 1 end
    if self[at].distance <= self[child].distance then break end
    self[at], self[child] = self[child], self[at]
    at = child
  end
  return first.place, first.distance
end

local total = 0
for round = 1, rounds do
  local roads = {}
  for from = 1, 300 do
    roads[from] = {}
    for _, step in ipairs({ 1, 7, 31 }) do
      table.insert(roads[from], { to = (from * step + round) % 300 + 1, length = 1 + from * step % 13 })
    end
  end
  local best, lines, queue = {}, {}, setmetatable({}, Queue)
  queue:push(1, 0)
  while #queue > 0 do
    local place, distance = queue:pop()
    if not best[place] then
      best[place] = distance
      lines[#lines + 1] = "town " .. place .. ": " .. distance .. " km"
      for _, road in ipairs(roads[place]) do
        queue:push(road.to, distance + road.length)
      end
    end
  end
  for _, line in ipairs(lines) do
    if line:find("[05] km$") then total = total + #line:upper() end
  end
end
print(total)
