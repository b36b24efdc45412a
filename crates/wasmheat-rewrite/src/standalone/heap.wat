;; The accounts of the heap, in the memory of `tree.wat`. The exports are the heap's hooks.
;;
;; A block in use is an entry of a hash table: its address and its size in 64 bits, and then its
;; tally and the next entry of its chain in 32. Neighbours stay neighbours in the table, so that is in
;; the cache as far as the guest's heap is.

;; The hash table, once there is one.
(global $table (mut i32) (i32.const 0))
;; The chain of the entries that are not in use.
(global $unused (mut i32) (i32.const 0))

(func (export "allocated")
  (param $site i32) (param $countdown i64) (param $block i64) (param $size i64) (param $old i64)
  (param $length i64) (result i64)
  (local $is_block i32) (local $node i32) (local $tally i32)
  (local.set $is_block (i32.and
    (i64.lt_u (i64.sub (local.get $block) (i64.const 1)) (local.get $length))
    (i64.le_u (local.get $size) (i64.sub (local.get $length) (local.get $block)))))
  (if (i32.or (local.get $is_block) (i64.eqz (local.get $size)))
    (then (call $forget (local.get $old))))

  (local.set $node (i32.load offset={record::TARGET} (i32.load (local.get $site))))
  (if (i32.eq (i32.load offset={record::KEY} (local.get $node)) (i32.const {abi::NESTED_SLOT}))
    (then (return (i64.const 0))))
  ;; Comparing lengths also sees the growth that an allocator has asked its host for.
  (if (i64.gt_u (local.get $length) (i64.load (i32.const {totals::MEMORY_BYTES})))
    (then (call $add_growth (local.get $node) (i64.sub (local.get $length) (i64.load (i32.const {totals::MEMORY_BYTES}))))))
  (if (local.get $is_block)
    (then
      (local.set $tally (call $count (local.get $node) (local.get $size)))
      (call $track (local.get $block) (local.get $size) (local.get $tally))))
  (i64.const 0))

(func (export "freed") (param $site i32) (param $block i64) (param $length i64) (result i64)
  (call $forget (local.get $block))
  (i64.const 0))

(func (export "grown") (param $site i32) (param $bytes i64) (param $is_granted i64) (param $length i64) (result i64)
  (if (i64.eqz (local.get $is_granted))
    (then
      (call $add (i32.const {totals::REFUSALS}) (i64.const 1))
      (i64.store (i32.const {totals::REFUSED_BYTES}) (local.get $bytes)))
    (else (if (i32.eqz (i32.or (i64.eqz (local.get $bytes)) (call $is_in_allocator (local.get $site))))
      (then (call $add_growth (local.get $site) (local.get $bytes))))))
  (i64.const 0))

(func (export "deepened") (param $site i32) (param $bytes i64) (param $length i64) (result i64)
  (if (i64.gt_u (local.get $bytes) (i64.load (i32.const {totals::STACK_BYTES})))
    (then (i64.store (i32.const {totals::STACK_BYTES}) (local.get $bytes))))
  (i64.const 1))

(func (export "tripped") (param $site i32) (param $id i64) (param $length i64) (result i64)
  (if (call $is_in_allocator (local.get $site))
    (then (return (i64.const 0))))
  (drop (call $tally (i32.wrap_i64 (local.get $id)) (i32.const {tally::TRIPWIRE})))
  (i64.const 1))

(func (export "constructed") (param $site i32) (param $countdown i64) (param $size i64) (param $length i64) (result i64)
  (drop (call $count (local.get $site) (local.get $size)))
  (i64.const 0))

;; Counts an allocation, and returns its tally.
(func $count (param $key i32) (param $size i64) (result i32)
  (local $tally i32)
  (local.set $tally (call $tally (local.get $key) (i32.wrap_i64 (i64.sub (i64.const 64)
    (i64.clz (i64.sub (local.get $size) (i64.extend_i32_u (i64.ne (local.get $size) (i64.const 0)))))))))
  (call $add (i32.add (local.get $tally) (i32.const {tally::OBJECTS})) (i64.const 1))
  (call $add (i32.add (local.get $tally) (i32.const {tally::SPACE})) (local.get $size))
  (local.get $tally))

(func $is_in_allocator (param $site i32) (result i32)
  (i32.load8_u offset={record::FLAG} (call $record_at (local.get $site))))

(func $add_growth (param $key i32) (param $bytes i64)
  (local $tally i32)
  (call $add (i32.const {totals::MEMORY_BYTES}) (local.get $bytes))
  (local.set $tally (call $tally (local.get $key) (i32.const {tally::GROWTH})))
  (if (i32.ne (local.get $tally) (i32.const {totals::SPARE_TALLY}))
    (then (call $add (i32.add (local.get $tally) (i32.const {tally::SPACE})) (local.get $bytes)))
    (else (call $add (i32.const {totals::SPARE_GROWTH}) (local.get $bytes)))))

(func $tally (param $key i32) (param $function i32) (result i32)
  (local $tally i32)
  (if (local.tee $tally (call $search (i32.const {kind::TALLY}) (local.get $key) (local.get $function)))
    (then (return (local.get $tally))))
  (if (i32.eqz (call $make_room (i32.const {tally::BYTES})))
    (then (return (i32.const {totals::SPARE_TALLY}))))
  (call $list (call $add_record (i32.const {kind::TALLY}) (local.get $key) (local.get $function)
    (i32.const {tally::BYTES}) (i32.const 0) (i32.const 0) (i32.const 0))))

(func $track (param $block i64) (param $size i64) (param $tally i32)
  (local $bucket i32) (local $entry i32)
  (if (i32.eqz (global.get $unused))
    (then (if (i32.eqz (call $add_entries))
      (then
        (call $add (i32.const {totals::UNTRACKED}) (i64.const 1))
        (return)))))
  (if (call $remove (local.get $block))
    (then (call $add (i32.const {totals::REUSED}) (i64.const 1))))
  (local.set $entry (global.get $unused))
  (global.set $unused (i32.load offset=20 (local.get $entry)))
  (i64.store offset=0 (local.get $entry) (local.get $block))
  (i64.store offset=8 (local.get $entry) (local.get $size))
  (i32.store offset=16 (local.get $entry) (local.get $tally))
  (i32.store offset=20 (local.get $entry) (i32.load (local.tee $bucket {bucket})))
  (i32.store (local.get $bucket) (local.get $entry))
  (call $change (local.get $tally) (i64.const 1) (local.get $size))
  (if (i64.gt_u (i64.load (i32.const {totals::IN_USE})) (i64.load (i32.const {totals::PEAK})))
    (then
      (i64.store (i32.const {totals::PEAK}) (i64.load (i32.const {totals::IN_USE})))
      (call $add (i32.const {totals::PEAKS}) (i64.const 1)))))

(func $forget (param $block i64)
  (if (i32.and (i64.ne (local.get $block) (i64.const 0)) (i32.ne (global.get $table) (i32.const 0)))
    (then (drop (call $remove (local.get $block))))))

;; Whether the block was in use. There must be a table.
(func $remove (param $block i64) (result i32)
  (local $pointer i32) (local $entry i32)
  (local.set $pointer {bucket})
  (loop $chain
    (if (i32.eqz (local.tee $entry (i32.load (local.get $pointer))))
      (then (return (i32.const 0))))
    (if (i64.ne (i64.load offset=0 (local.get $entry)) (local.get $block))
      (then
        (local.set $pointer (i32.add (local.get $entry) (i32.const 20)))
        (br $chain))))
  (i32.store (local.get $pointer) (i32.load offset=20 (local.get $entry)))
  (i32.store offset=20 (local.get $entry) (global.get $unused))
  (global.set $unused (local.get $entry))
  (call $change (i32.load offset=16 (local.get $entry)) (i64.const -1)
    (i64.sub (i64.const 0) (i64.load offset=8 (local.get $entry))))
  (i32.const 1))

;; Changes what is in use. A tally saves what it held at the peak when it first changes after one.
(func $change (param $tally i32) (param $objects i64) (param $bytes i64)
  (local $before i64)
  (local.set $before (i64.load offset={tally::INUSE_SPACE} (local.get $tally)))
  (if (i64.ne (i64.load offset={tally::PEAK_NUMBER} (local.get $tally)) (i64.load (i32.const {totals::PEAKS})))
    (then
      (i64.store offset={tally::PEAK_NUMBER} (local.get $tally) (i64.load (i32.const {totals::PEAKS})))
      (i64.store offset={tally::PEAK_SPACE} (local.get $tally) (local.get $before))))
  (i64.store offset={tally::INUSE_SPACE} (local.get $tally) (i64.add (local.get $before) (local.get $bytes)))
  (i64.store offset={tally::INUSE_OBJECTS} (local.get $tally)
    (i64.add (i64.load offset={tally::INUSE_OBJECTS} (local.get $tally)) (local.get $objects)))
  (i64.store (i32.const {totals::IN_USE}) (i64.add (i64.load (i32.const {totals::IN_USE})) (local.get $bytes))))

;; Makes the table if there is none, and some unused entries. Returns whether there was room.
(func $add_entries (result i32)
  (local $first i32) (local $entry i32)
  (if (i32.eqz (global.get $table))
    (then (global.set $table (call $scratch (i32.const {TABLE_BYTES})))))
  (if (i32.eqz (global.get $table))
    (then (return (i32.const 0))))
  (if (i32.eqz (local.tee $first (call $scratch (i32.const {ENTRIES_BYTES}))))
    (then (return (i32.const 0))))
  (local.set $entry (i32.add (local.get $first) (i32.const {ENTRIES_BYTES})))
  (loop $entries
    (local.set $entry (i32.sub (local.get $entry) (i32.const {ENTRY_BYTES})))
    (i32.store offset=20 (local.get $entry) (global.get $unused))
    (global.set $unused (local.get $entry))
    (br_if $entries (i32.ne (local.get $entry) (local.get $first))))
  (i32.const 1))

;; So many bytes of zeros that no dump has, or 0.
(func $scratch (param $bytes i32) (result i32)
  (local.set $bytes (i32.add (local.get $bytes) (i32.const {record::HEADER_BYTES})))
  (if (i32.eqz (call $make_room (local.get $bytes)))
    (then (return (i32.const 0))))
  (i32.add (i32.const {record::HEADER_BYTES})
    (call $add_record (i32.const {kind::SCRATCH}) (i32.load (i32.const {abi::TOP})) (i32.const 0)
      (local.get $bytes) (i32.const 0) (i32.const 0) (i32.const 0))))

(func $add (param $address i32) (param $amount i64)
  (i64.store (local.get $address) (i64.add (i64.load (local.get $address)) (local.get $amount))))
