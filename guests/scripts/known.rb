# Work whose profile is known. Usage: known.rb split|lines|stacks|heap ROUNDS

KEPT = []

def spin(turns)
  total = i = 0
  total = (total * 31 + i) % 1_000_003 while (i += 1) < turns
  total
end

def heavy
  spin(3000)
end

def light
  spin(1000)
end

def split(rounds)
  rounds.times do
    heavy
    light
  end
end

def lines(rounds)
  total = 0
  while (rounds -= 1) >= 0
    i = j = 0
    total = (total * 31 + i) % 1_000_003 while (i += 1) < 3000 # three parts
    total = (total * 31 + j) % 1_000_003 while (j += 1) < 1000 # one part
  end
end

# Prints its callers as Ruby sees them, then allocates and works beneath them.
def witness(rounds)
  puts caller_locations.map { |at| "#{at.label} #{at.path}:#{at.lineno}" }.join(";")
  KEPT << ("x" * 4096)
  spin(rounds)
end

module Outer
  class Größe
    def initialize(rounds)
      測る(rounds)
    end

    def 測る(rounds)
      "text" =~ /x/
      [1].map { { a: 1 }.each_pair { witness(rounds) } }
    end

    def self.recover(rounds)
      raise "failed"
    rescue RuntimeError
      witness(rounds)
    end

    define_method(:defined) { |rounds| witness(rounds) }
  end
end

# Its lines lie beyond the first part of the index of its table. Each version is freed in turn.
def reload(rounds)
  3.times do |version|
    source = "def again\n#{"KEPT.size\n" * (300 * version)}witness(#{rounds})\nend\nagain"
    eval(source, binding, "módulo-#{version}.rb")
    GC.start
  end
end

def stacks(rounds)
  Outer::Größe.new(rounds).defined(rounds)
  Outer::Größe.recover(rounds)
  unnamed = Class.new do
    def call(rounds)
      witness(rounds)
    end
  end
  unnamed.new.call(rounds)
  fiber = Fiber.new do
    Fiber.yield
    witness(rounds)
  end
  2.times { fiber.resume }
  reload(rounds)
end

def allocate(rounds)
  while (rounds -= 1) >= 0
    text = "garbage #{rounds}"
    KEPT << [rounds, text.size, Object.new] # leak
  end
end

# Prints how many objects `allocate` has made, and how many of those live, by Ruby's own counts.
def heap(rounds)
  keys = %i[total_allocated_objects heap_live_slots]
  allocate(1)
  before, after = [0, rounds].map do |count|
    allocate(count)
    GC.start
    keys.map { |key| GC.stat(key) }
  end
  puts(after.zip(before).map { |now, earlier| now - earlier })
end

at_exit { warn "done" }
send(ARGV[0], Integer(ARGV[1]))
