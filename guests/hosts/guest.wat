;; What `host.py` runs. Each export takes a number of rounds.
(module
  (import "host" "work" (func $work (param i32 i32)))
  (memory (export "memory") 16)
  (data (i32.const 64) "the first edition")

  (func $spin (param $rounds i32)
    (loop $again
      (i32.store (i32.const 0) (i32.mul (i32.load (i32.const 0)) (i32.const 31)))
      (br_if $again (local.tee $rounds (i32.sub (local.get $rounds) (i32.const 1))))))

  (func $hot (export "hot") (param i32) (call $spin (local.get 0)))

  (func $cold (export "cold") (param i32) (call $spin (local.get 0)))

  ;; Most of its time is in prologues and epilogues.
  (func $leaf (param i32) (result i32) (i32.sub (local.get 0) (i32.const 1)))
  (func $calls (export "calls") (param i32)
    (loop $again (br_if $again (local.tee 0 (call $leaf (local.get 0))))))

  (func $hashes (export "hashes") (param i32) (call $work (i32.const 0) (local.get 0)))

  (func $reenters (export "reenters") (param i32) (call $work (i32.const 1) (local.get 0)))

  (func $sleeps (export "sleeps") (param i32) (call $work (i32.const 2) (local.get 0)))

  (func $fills (export "fills") (param i32)
    (loop $again
      (memory.fill (i32.const 4096) (local.get 0) (i32.add (i32.load (i32.const 8)) (i32.const 900000)))
      (br_if $again (i32.gt_s (local.tee 0 (i32.sub (local.get 0) (i32.const 5000))) (i32.const 0)))))

  (func $descend (param $depth i32) (param $rounds i32)
    (if (local.get $depth)
      (then (call $descend (i32.sub (local.get $depth) (i32.const 1)) (local.get $rounds)))
      (else (call $spin (local.get $rounds)))))
  (func $deep (export "deep") (param i32) (call $descend (i32.const 300) (local.get 0)))
  (func $too_deep (export "too_deep") (param i32) (call $descend (i32.const 5000) (local.get 0)))

  ;; A symbol has room for neither all of this name nor its spaces.
  (func (@name "a name with spaces, which goes on for longer than the ninety-six bytes that a symbol of Wasmtime has room for")
    (export "long") (param i32) (call $spin (local.get 0))))
