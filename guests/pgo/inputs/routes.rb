# frozen_string_literal: true

# Shortest routes in a graph, and a report of them as text. Usage: routes.rb ROUNDS

# A binary heap of distances and places, nearest first.
class Frontier
  def initialize
    @items = []
  end

  def push(distance, place)
    at = @items.size
    @items << [distance, place]
    at = swap(at, (at - 1) / 2) while at.positive? && nearer?(at, (at - 1) / 2)
  end

  def pop
    swap(0, -1) unless @items.empty?
    @items.pop.tap { sink(0) }
  end

  private

  def sink(at)
    while (child = (2 * at) + 1) < @items.size
      child += 1 if child + 1 < @items.size && nearer?(child + 1, child)
      break unless nearer?(child, at)

      at = swap(at, child)
    end
  end

  def nearer?(one, other)
    @items[one][0] < @items[other][0]
  end

  def swap(from, to)
    @items[from], @items[to] = @items[to], @items[from]
    to
  end
end

def distances(roads)
  best = {}
  frontier = Frontier.new.tap { |empty| empty.push(0, 0) }
  while (distance, place = frontier.pop)
    next if best.key?(place)

    best[place] = distance
    roads[place].each { |to, length| frontier.push(distance + length, to) }
  end
  best
end

total = (1..Integer(ARGV[0])).sum do |shift|
  roads = Array.new(300) { |from| [1, 7, 31].map { |step| [((from * step) + shift) % 300, 1 + (from * step % 13)] } }
  report = distances(roads).map { |place, distance| "town #{place}: #{distance} km" }.join("\n")
  report.each_line(chomp: true).count { |line| line.end_with?('0 km', '5 km') }
end
puts total
