;; Has each thing that gets a counter or a slot. The dumps beside it are of run(9) and run(4), and come from
;; WASMHEAT_STORE_DUMPS=1 cargo test --test library stored_dumps
(module
  (import "host" "call_back" (func $call_back (param i32)))
  (memory 1)
  (table funcref (elem $leaf $tail))
  (tag $error)
  (global $next (mut i32) (i32.const 64))
  (func $malloc (param $size i32) (result i32)
    (global.get $next)
    (global.set $next (i32.add (global.get $next) (local.get $size))))
  (func $free (param i32))
  (func $leaf (param $n i32)
    (memory.fill (i32.const 0) (i32.const 1) (local.get $n)))
  (func $tail (param $n i32)
    (drop (call $malloc (i32.const 24)))
    (return_call $leaf (local.get $n)))
  (func $inner (export "inner") (param $n i32)
    (if (local.get $n)
      (then (call $inner (i32.sub (local.get $n) (i32.const 1))))
      (else (call $free (call $malloc (i32.const 300))))))
  (func $fail (param $n i32)
    (if (i32.and (local.get $n) (i32.const 2))
      (then (throw $error))))
  (func $run (export "run") (param $n i32)
    (drop (memory.grow (i32.const 1)))
    (call $call_back (i32.const 2))
    (loop $next
      (block $done
        (block $third
          (block $second
            (br_if $done (i32.eq (local.get $n) (i32.const 7)))
            (br_table $second $third $done (i32.rem_u (local.get $n) (i32.const 3))))
          (call_indirect (param i32) (local.get $n) (i32.and (local.get $n) (i32.const 1)))
          (br $done))
        (try_table (catch $error $done)
          (call $fail (local.get $n)))
        (call $leaf (i32.const 5)))
      (br_if $next (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))))
