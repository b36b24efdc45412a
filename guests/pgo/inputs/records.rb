# frozen_string_literal: true

# Objects, sorting, strings and calls. Usage: records.rb ROUNDS

Order = Struct.new(:item, :price)

def fibonacci(number)
  number < 2 ? number : fibonacci(number - 1) + fibonacci(number - 2)
end

def orders(random)
  Array.new(300) { Order.new("item-#{random.rand(97)}", random.rand(1000)) }
end

random = Random.new(1)
total = Integer(ARGV[0]).times.sum do
  by_item = Hash.new(0)
  orders(random).sort_by(&:price).each { |order| by_item[order.item] += order.price }
  by_item.keys.join(' ').gsub('item', 'x').split.size + fibonacci(16)
end
puts total
