;; Grows the tree of stacks. `abi.rs` describes its records, and `tree.rs` fills in the constants.
;;
;; A node is a stack of call *sites*, of which a small program can have millions. So as the tree
;; fills up, new nodes first give up the line of their call, then the lines of all their callers,
;; and only then the callers themselves.
;;
;; A deadline or a full stack may end the guest at any call or loop, and another thread may read the
;; records at any time. So each is whole before `TOP` moves past it.
;;
;; The hash table costs a miss of the cache, and most slots only ever have one edge and one node. So
;; those are not *listed* in it. If a search misses such a node, the reader adds up the two.
;;
;; A function's `$shape` is the size of its node, plus 1 if it is an allocator.

;; The edge for a call from `$site`, when that slot's last edge was another function's.
(func $find_edge (export "find_edge") (param $site i32) (param $function i32) (param $shape i32) (result i32)
  (local $last i32) (local $edge i32) (local $timer i32)
  (if (i32.eq (local.get $site) (i32.const {abi::ENTRY_SLOT}))
    (then (local.set $site (call $host_slot))))
  (if (local.tee $last (i32.load (local.get $site)))
    (then
      (if (i32.eq (i32.load offset={record::FUNCTION} (local.get $last)) (local.get $function))
        (then (return (local.get $last))))
      (local.set $edge (call $search (i32.const {kind::EDGE}) (local.get $site) (local.get $function)))))
  (if (i32.eqz (local.get $edge))
    (then
      (local.set $timer (call $switch (i32.const {abi::IDLE_TIMER})))
      (if (i32.eq (i32.load offset={record::KEY} (local.get $last)) (local.get $site))
        (then (if (i32.eqz (call $search (i32.const {kind::EDGE}) (local.get $site) (i32.load offset={record::FUNCTION} (local.get $last))))
          (then (drop (call $list (local.get $last)))))))
      (local.set $edge (call $connect (local.get $site) (local.get $function) (local.get $shape)))
      (drop (call $switch (local.get $timer)))))
  (i32.store (local.get $site) (local.get $edge))
  (local.get $edge))

;; The record, or 0.
(func $search (param $kind i32) (param $key i32) (param $function i32) (result i32)
  (local $record i32)
  (local.set $record (i32.load offset={abi::BUCKETS} {bucket}))
  (loop $chain
    (if (i32.eqz (i32.or (i32.or
          (i32.xor (i32.load offset={record::KEY} (local.get $record)) (local.get $key))
          (i32.xor (i32.load offset={record::FUNCTION} (local.get $record)) (local.get $function)))
          (i32.xor (i32.load8_u offset={record::KIND} (local.get $record)) (local.get $kind))))
      (then (return (local.get $record))))
    (br_if $chain (local.tee $record (i32.load offset={record::NEXT} (local.get $record)))))
  (i32.const 0))

(func $connect (param $site i32) (param $function i32) (param $shape i32) (result i32)
  (local $link i32) (local $caller i32) (local $bytes i32) (local $found i32)
  ;; A node, its stack and an edge.
  (local.set $bytes (i32.add (local.get $shape) (i32.const 64)))
  (if (i32.eqz (i32.load (i32.const {IS_FULL})))
    (then (i32.store (i32.const {IS_FULL}) (i32.or (i32.or
      (i32.ge_u (i32.load (i32.const {EDGES})) (i32.const {max_edges}))
      (i32.ge_u (i32.load (i32.const {TREE_BYTES})) (i32.const {MAX_BYTES})))
      (i32.eqz (call $make_room (local.get $bytes)))))))
  (if (i32.or (i32.const {has_allocators}) (i32.eqz (i32.load (i32.const {IS_FULL}))))
    (then (local.set $caller (call $record_at (local.get $site)))))

  (block $has_link
    (local.set $link (i32.const {abi::NESTED_SLOT}))
    (br_if $has_link (i32.load8_u offset={record::FLAG} (local.get $caller)))
    (local.set $link (i32.const {abi::FOLDED_SLOT}))
    (br_if $has_link (i32.load (i32.const {IS_FULL})))
    (br_if $has_link (i32.and
      (i32.eqz (local.get $caller))
      (i32.ne (local.get $site) (i32.const {abi::ROOT_SLOT}))))
    (local.set $link (local.get $site)))
  (if (i32.ne (local.get $link) (local.get $site))
    (then (local.set $caller (i32.const 0)))
    (else (if (i32.and (local.get $site) (i32.const {abi::TAIL}))
      (then
        (local.set $link (i32.load offset={record::KEY} (local.get $caller)))
        (local.set $caller (i32.load offset={record::CALLER} (local.get $caller)))))))

  ;; From here on, all slots share one edge for each function.
  (if (i32.load (i32.const {IS_FULL}))
    (then
      (local.set $site (local.get $link))
      (local.set $found (call $search (i32.const {kind::EDGE}) (local.get $site) (local.get $function)))
      (if (local.get $found) (then (return (local.get $found))))))
  (if (i32.gt_u (i32.add (i32.load (i32.const {abi::TOP})) (local.get $bytes)) (i32.const {heap_end}))
    (then (return (i32.const {abi::SPARE_EDGE}))))

  (local.set $found (call $callee (local.get $link) (local.get $caller) (local.get $function) (local.get $shape)
    (select (local.get $site) (i32.const 0) (local.get $caller))))
  (call $increase (i32.const {EDGES}) (i32.const 1))
  (local.set $found (call $add_record (i32.const {kind::EDGE}) (local.get $site) (local.get $function)
    (i32.const {record::HEADER_BYTES})
    (i32.and (local.get $found) (i32.const 1))
    (i32.and (local.get $found) (i32.const -2))
    (i32.const 0)))
  (if (i32.or (i32.load (local.get $site)) (i32.load (i32.const {IS_FULL})))
    (then (drop (call $list (local.get $found)))))
  (local.get $found))

;; The node for a call, plus 1 if that is an outer call's. `$site` is its slot, if that is a node's.
(func $callee (param $link i32) (param $caller i32) (param $function i32) (param $shape i32) (param $site i32)
  (result i32)
  (local $kept i32) (local $node i32) (local $outer i32) (local $has_room i32) (local $folds i32)
  (local $stack i32)
  (block $found
    (loop $again
      (if (i32.ne (local.get $link) (local.get $site))
        (then (br_if $found (local.tee $node (call $search (i32.const {kind::NODE}) (local.get $link) (local.get $function))))))
      (local.set $kept (call $affordable (local.get $link) (local.get $caller) (local.get $function)))
      (if (i32.ne (local.get $kept) (local.get $link))
        (then (br_if $found (local.tee $node (call $search (i32.const {kind::NODE}) (local.get $kept) (local.get $function))))))

      (local.set $stack (i32.load offset={record::TARGET} (local.get $caller)))
      (local.set $has_room (call $has_room_under (local.get $link) (local.get $stack)))
      (local.set $outer (call $outer_call (local.get $caller) (local.get $function)))
      (if (i32.and (i32.ne (local.get $outer) (i32.const 0)) (i32.or (i32.or
            (i32.eqz (local.get $has_room))
            (i32.ge_u (i32.load (i32.const {RECURSIVE_NODES})) (i32.const {MAX_RECURSIVE_NODES})))
            (i32.ge_u (i32.load offset={record::DEPTH} (local.get $stack)) (i32.const {MAX_RECURSIVE_DEPTH}))))
        (then
          (local.set $folds (i32.const 1))
          (local.set $node (local.get $outer))
          (br_if $found (i32.eq (i32.load8_u offset={record::KIND} (local.get $outer)) (i32.const {kind::NODE})))
          (local.set $link (i32.load offset={record::KEY} (local.get $outer)))
          (local.set $caller (i32.load offset={record::CALLER} (local.get $outer)))
          (br $again)))
      (if (i32.eqz (i32.or (local.get $has_room) (call $is_flat (local.get $link))))
        (then
          (local.set $link (i32.const {abi::FOLDED_SLOT}))
          (local.set $caller (i32.const 0))
          (br $again))))
    (local.set $node (call $add_node (local.get $kept)
      (select (local.get $stack) (local.get $caller) (i32.eq (local.get $kept) (local.get $stack)))
      (local.get $function) (local.get $shape) (i32.ne (local.get $outer) (i32.const 0))))
    (if (i32.ne (local.get $kept) (local.get $site))
      (then (drop (call $list (local.get $node))))))
  (i32.or (local.get $node) (local.get $folds)))

;; The innermost of `$caller` and its own callers that is of this function, or 0.
(func $outer_call (param $caller i32) (param $function i32) (result i32)
  (loop $callers
    (if (i32.eq (i32.load offset={record::FUNCTION} (local.get $caller)) (local.get $function))
      (then (return (local.get $caller))))
    (br_if $callers (local.tee $caller (i32.load offset={record::CALLER} (local.get $caller)))))
  (i32.const 0))

;; As much of `$link` as a new node for this function can keep.
(func $affordable (param $link i32) (param $caller i32) (param $function i32) (result i32)
  (local $stack i32)
  ;; The host has no lines to give up.
  (if (i32.eq (i32.load offset={record::FUNCTION} (local.get $caller)) (i32.const {abi::HOST}))
    (then (return (local.get $link))))
  (if (i32.eqz (call $is_filled_to (i32.const 10)))
    (then (return (local.get $link))))
  (local.set $stack (i32.load offset={record::TARGET} (local.get $caller)))
  (if (call $is_filled_to (i32.const 2))
    (then (return (local.get $stack))))
  (select (local.get $caller) (local.get $link)
    (i32.ge_u
      (i32.load16_u offset={record::NODES}
        (call $search (i32.const {kind::STACK}) (local.get $stack) (local.get $function)))
      (i32.const {NODES_WITH_A_LINE}))))

;; Whether the tree has at least its room divided by `$part`.
(func $is_filled_to (param $part i32) (result i32)
  (i32.or
    (i32.ge_u (i32.load (i32.const {NODES})) (i32.div_u (i32.const {max_stacks}) (local.get $part)))
    (i32.ge_u (i32.load (i32.const {TREE_BYTES})) (i32.div_u (i32.const {MAX_BYTES}) (local.get $part)))))

;; Whether a link has one node for each function, and none under those.
(func $is_flat (param $link i32) (result i32)
  (i32.or
    (i32.eq (local.get $link) (i32.const {abi::FOLDED_SLOT}))
    (i32.eq (local.get $link) (i32.const {abi::NESTED_SLOT}))))

(func $has_room_under (param $link i32) (param $stack i32) (result i32)
  (i32.eqz (i32.or
    (i32.or (call $is_flat (local.get $link)) (call $is_flat (i32.load offset={record::KEY} (local.get $stack))))
    (i32.or
      (i32.ge_u (i32.load offset={record::DEPTH} (local.get $stack)) (i32.const {max_depth}))
      (call $is_filled_to (i32.const 1))))))

;; The slot for the calls that the host makes. Its node has just that one.
(func $host_slot (result i32)
  (local $link i32) (local $caller i32) (local $node i32)
  (local.set $link (i32.load (i32.const {abi::ENTRY_LINK})))
  (local.set $node (call $search (i32.const {kind::NODE}) (local.get $link) (i32.const {abi::HOST})))
  (if (i32.eqz (local.get $node))
    (then
      (if (i32.eqz (i32.and (local.get $link) (i32.const 1)))
        (then (if (i32.eqz (local.tee $caller (call $record_at (local.get $link))))
          (then (return (i32.const {abi::FOLDED_SLOT}))))))
      (if (i32.eqz (call $has_room_under (local.get $link) (i32.load offset={record::TARGET} (local.get $caller))))
        (then (return (i32.const {abi::FOLDED_SLOT}))))
      (local.set $node (call $list (call $add_node (local.get $link) (local.get $caller) (i32.const {abi::HOST})
        (i32.const {HOST_NODE_BYTES}) (i32.const 0))))))
  (i32.add (local.get $node) (i32.const {record::HEADER_BYTES})))

(func $add_node
  (param $link i32) (param $caller i32) (param $function i32) (param $shape i32) (param $recurses i32)
  (result i32)
  (local $outer i32) (local $stack i32) (local $key i32) (local $keeps_link i32) (local $nodes i32)
  (local.set $outer (i32.load offset={record::TARGET} (local.get $caller)))
  ;; The host's stack keeps the line of its call, as the import is named by that.
  (local.set $keeps_link (i32.or
    (i32.eqz (local.get $caller))
    (i32.eq (local.get $function) (i32.const {abi::HOST}))))
  (local.set $key (select (local.get $link) (local.get $outer) (local.get $keeps_link)))
  (local.set $stack (call $search (i32.const {kind::STACK}) (local.get $key) (local.get $function)))
  (if (i32.eqz (local.get $stack))
    (then
      (local.set $stack (call $add_record (i32.const {kind::STACK}) (local.get $key) (local.get $function)
        (i32.const {record::HEADER_BYTES})
        (i32.or (local.get $recurses) (i32.load8_u offset={record::FLAG} (local.get $outer)))
        (i32.load (i32.const {abi::TOP}))
        (select (local.get $caller) (local.get $outer) (local.get $keeps_link))))
      (i32.store offset={record::DEPTH} (local.get $stack)
        (i32.add (i32.load offset={record::DEPTH} (local.get $outer)) (i32.const 1)))
      (drop (call $list (local.get $stack)))))

  (local.set $nodes (i32.load16_u offset={record::NODES} (local.get $stack)))
  (i32.store16 offset={record::NODES} (local.get $stack)
    (i32.add (local.get $nodes) (i32.lt_u (local.get $nodes) (i32.const {NODES_WITH_A_LINE}))))
  (call $increase (i32.const {NODES}) (i32.const 1))
  (call $increase (i32.const {RECURSIVE_NODES}) (i32.load8_u offset={record::FLAG} (local.get $stack)))
  (call $add_record (i32.const {kind::NODE}) (local.get $link) (local.get $function)
    (i32.and (local.get $shape) (i32.const -2))
    (i32.or (i32.and (local.get $shape) (i32.const 1)) (i32.eq (local.get $link) (i32.const {abi::NESTED_SLOT})))
    (local.get $stack) (local.get $caller)))

;; There must be room for it.
(func $add_record
  (param $kind i32) (param $key i32) (param $function i32)
  (param $bytes i32) (param $flag i32) (param $target i32) (param $caller i32)
  (result i32)
  (local $record i32) (local $end i32) (local $page i32)
  (local.set $end (i32.add (local.tee $record (i32.load (i32.const {abi::TOP}))) (local.get $bytes)))
  (local.set $page (i32.shr_u (i32.sub (local.get $record) (i32.const 1)) (i32.const {abi::PAGE_BITS})))
  (loop $pages
    (local.set $page (i32.add (local.get $page) (i32.const 1)))
    (if (i32.lt_u (i32.shl (local.get $page) (i32.const {abi::PAGE_BITS})) (local.get $end))
      (then
        (i32.store offset={abi::PAGE_TABLE} (i32.shl (local.get $page) (i32.const 2)) (local.get $record))
        (br $pages))))
  (if (i32.ne (local.get $kind) (i32.const {kind::SCRATCH}))
    (then (call $increase (i32.const {TREE_BYTES}) (local.get $bytes))))

  (i32.store offset={record::BYTES} (local.get $record) (local.get $bytes))
  (i32.store8 offset={record::KIND} (local.get $record) (local.get $kind))
  (i32.store8 offset={record::FLAG} (local.get $record) (local.get $flag))
  (i32.store offset={record::FUNCTION} (local.get $record) (local.get $function))
  (i32.store offset={record::TARGET} (local.get $record) (local.get $target))
  (i32.store offset={record::KEY} (local.get $record) (local.get $key))
  (i32.store offset={record::CALLER} (local.get $record) (local.get $caller))
  (i32.store (i32.const {abi::TOP}) (local.get $end))
  (local.get $record))

;; Puts a record in the hash table, and returns it.
(func $list (param $record i32) (result i32)
  (local $kind i32) (local $key i32) (local $function i32) (local $bucket i32)
  (local.set $kind (i32.load8_u offset={record::KIND} (local.get $record)))
  (local.set $key (i32.load offset={record::KEY} (local.get $record)))
  (local.set $function (i32.load offset={record::FUNCTION} (local.get $record)))
  (i32.store offset={record::NEXT} (local.get $record) (i32.load offset={abi::BUCKETS} (local.tee $bucket {bucket})))
  (i32.store offset={abi::BUCKETS} (local.get $bucket) (local.get $record))
  (local.get $record))

;; The record that holds the first byte of an address's page.
(func $record_of_page (param $address i32) (result i32)
  (i32.load offset={abi::PAGE_TABLE}
    (i32.shl (i32.shr_u (local.get $address) (i32.const {abi::PAGE_BITS})) (i32.const 2))))

;; The record that holds an address, or 0.
(func $record_at (param $address i32) (result i32)
  (local $record i32) (local $next i32)
  (if (i32.or
        (i32.lt_u (local.get $address) (i32.const {heap_start}))
        (i32.ge_u (local.get $address) (i32.load (i32.const {abi::TOP}))))
    (then (return (i32.const 0))))
  (local.set $next (call $record_of_page (local.get $address)))
  (loop $records
    (local.set $record (local.get $next))
    (local.set $next (i32.add (local.get $record) (i32.load offset={record::BYTES} (local.get $record))))
    (br_if $records (i32.le_u (local.get $next) (local.get $address))))
  (local.get $record))

;; Whether the memory has, or can be grown to have, so many free bytes beside the reserve.
(func $make_room (param $bytes i32) (result i32)
  (local $end i32) (local $pages i32)
  (local.set $end (i32.add (i32.add (i32.load (i32.const {abi::TOP})) (local.get $bytes)) (i32.const {reserve})))
  (if (i32.gt_u (local.get $end) (i32.const {heap_end}))
    (then (return (i32.const 0))))
  (local.set $pages (i32.sub (i32.shr_u (i32.add (local.get $end) (i32.const 0xffff)) (i32.const 16)) (memory.size)))
  (if (i32.le_s (local.get $pages) (i32.const 0))
    (then (return (i32.const 1))))
  ;; A host that has refused once is not asked again.
  (if (i32.eqz (i32.load (i32.const {WAS_REFUSED})))
    (then (i32.store (i32.const {WAS_REFUSED}) (i32.eq (i32.const -1)
      (memory.grow (i32.add (local.get $pages) (i32.shr_u (memory.size) (i32.const 3))))))))
  (i32.eqz (i32.load (i32.const {WAS_REFUSED}))))

(func $increase (param $address i32) (param $amount i32)
  (i32.store (local.get $address) (i32.add (i32.load (local.get $address)) (local.get $amount))))
