;; `run --stub-imports --invoke 'go()'` prints a number, as it does without the flag.
(component
  (import "wasi:random/random@0.2.6" (instance $r (export "get-random-u64" (func (result u64)))))
  (core func $get (canon lower (func $r "get-random-u64")))
  (core module $m (import "r" "get" (func $get (result i64)))
    (func (export "go") (result i64) call $get))
  (core instance $i (instantiate $m (with "r" (instance (export "get" (func $get))))))
  (func (export "go") (result u64) (canon lift (core func $i "go"))))
