;; `run --stub-imports --invoke 'f()'` prints 7, as it does without the flag.
(component
  (import "wasi:io/error@0.2.12" (instance $e (export "error" (type (sub resource)))))
  (alias export $e "error" (type $error))
  (import "wasi:io/streams@0.2.12" (instance (alias outer 1 $error (type $t)) (export "error" (type (eq $t)))))
  (core module $m (func (export "f") (result i32) i32.const 7))
  (core instance $i (instantiate $m))
  (func (export "f") (result u32) (canon lift (core func $i "f"))))
