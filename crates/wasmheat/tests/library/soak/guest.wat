;; Each export takes a seed. All but `forever` end in a result or a trap that depends on it alone.
(module
  (import "host" "call_back" (func $call_back (param i32) (result i32)))
  (import "host" "pause" (func $pause (param i32)))
  (memory 1 200)
  (tag $thrown (param i32))
  (table funcref (elem $even $odd))
  (type $step (func (param i32 i32) (result i32)))

  (func $mix (export "mix") (param $seed i32) (result i32) (local $left i32)
    (local.set $left (i32.const 2000))
    (loop $next
      (local.set $seed (i32.add (i32.rotl (i32.mul (local.get $seed) (i32.const 0x9e3779b1)) (i32.const 13)) (local.get $left)))
      (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
    (local.get $seed))

  ;; Floating-point and vector registers must survive a signal too.
  (func (export "floats") (param $seed i32) (result i32) (local $left i32) (local $lanes v128)
    (local.set $left (i32.const 50000))
    (local.set $lanes (f32x4.splat (f32.convert_i32_u (local.get $seed))))
    (loop $next
      (local.set $lanes (f32x4.sqrt (f32x4.add (local.get $lanes) (f32x4.splat (f32.convert_i32_u (local.get $left))))))
      (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
    (i32.add (local.get $seed) (i32x4.extract_lane 3 (local.get $lanes))))

  (func $even (type $step)
    (if (i32.eqz (local.get 0)) (then (return (local.get 1))))
    (return_call $odd (i32.sub (local.get 0) (i32.const 1)) (i32.mul (local.get 1) (i32.const 31))))
  (func $odd (type $step)
    (if (i32.eqz (local.get 0)) (then (return (local.get 1))))
    (return_call_indirect (type $step)
      (i32.sub (local.get 0) (i32.const 1)) (i32.add (local.get 1) (local.get 0)) (i32.and (local.get 1) (i32.const 1))))
  (func (export "tail_calls") (param $seed i32) (result i32) (call $even (i32.const 50000) (local.get $seed)))

  (func $descend (param $depth i32) (param $seed i32) (result i32)
    (if (i32.eqz (local.get $depth)) (then (throw $thrown (call $mix (local.get $seed)))))
    (i32.add (call $descend (i32.sub (local.get $depth) (i32.const 1)) (local.get $seed)) (i32.const 1)))
  (func (export "exception") (param $seed i32) (result i32)
    (block $caught (result i32) (try_table (result i32) (catch $thrown $caught) (call $descend (i32.const 40) (local.get $seed)))))

  (func (export "trap") (param $seed i32) (result i32)
    (drop (call $mix (local.get $seed)))
    (block $divide (block $load (block $unreachable
      (br_table $unreachable $load $divide (i32.rem_u (local.get $seed) (i32.const 3))))
      unreachable)
      (return (i32.load (i32.const -4))))
    (i32.div_u (local.get $seed) (i32.load (i32.const 0))))

  (func $overflow (export "overflow") (param $seed i32) (result i32)
    (i32.add (call $overflow (local.get $seed)) (i32.const 1)))

  (func (export "grow") (param $seed i32) (result i32) (local $page i32) (local $sum i32)
    (loop $next
      (local.set $page (memory.grow (i32.const 10)))
      (if (i32.lt_s (local.get $page) (i32.const 0)) (then (return (local.get $sum))))
      (memory.fill (i32.shl (local.get $page) (i32.const 16)) (i32.add (local.get $seed) (local.get $page)) (i32.const 20000))
      (local.set $sum (i32.add (local.get $sum) (i32.load offset=19000 (i32.shl (local.get $page) (i32.const 16)))))
      (br $next))
    unreachable)

  (func (export "host") (param $seed i32) (result i32)
    (call $pause (i32.mul (local.get $seed) (i32.const 50)))
    (call $mix (call $call_back (local.get $seed))))

  (func (export "forever") (param i32) (result i32) (loop $next (br $next)) unreachable))
