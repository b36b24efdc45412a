;; An indirect call that goes to one function 31 times in 32, for `wasmheat pgo` to guard.
(module
  (type $step (func (param i32) (result i32)))
  (table funcref (elem $usual $rare))
  (func $usual (type $step) (i32.add (local.get 0) (i32.const 3)))
  (func $rare (type $step) (i32.rotl (local.get 0) (i32.const 5)))
  (func $main (export "_start") (local $left i32) (local $value i32)
    (local.set $left (i32.const 1000000))
    (loop $next
      (local.set $value
        (call_indirect (type $step) (local.get $value) (i32.eqz (i32.and (local.get $left) (i32.const 31)))))
      (br_if $next (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))))
