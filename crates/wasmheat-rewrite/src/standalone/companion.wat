;; What the probes of a module with one memory cannot do by themselves.

(func (export "enter") (param $site i32) (param $function i32) (param $shape i32) (result i32)
  (local $edge i32)
  (local.set $edge (i32.load (local.get $site)))
  (if (i32.ne (i32.load offset={record::FUNCTION} (local.get $edge)) (local.get $function))
    (then (local.set $edge (call $find_edge (local.get $site) (local.get $function) (local.get $shape)))))
  (i64.store offset={record::CALLS} (local.get $edge)
    (i64.add (i64.load offset={record::CALLS} (local.get $edge)) (i64.const 1)))
  (i32.load offset={record::TARGET} (local.get $edge)))

(func (export "raise") (param $address i32)
  (i64.store (local.get $address) (i64.add (i64.load (local.get $address)) (i64.const 1))))
