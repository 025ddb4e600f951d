// RUN: fusec-opt %s -fuse-infer-sizes | FileCheck %s

// CHECK-LABEL: func.func @operands_of_one_op_share_a_symbol
// CHECK-SAME:    #fuse.sizes<s0>>, %{{.*}}#fuse.sizes<s0>>, %{{.*}}#fuse.sizes<s1>>) -> tensor<?xf32, #fuse.sizes<s0 + s1>>
func.func @operands_of_one_op_share_a_symbol(%x: tensor<?xf32>, %y: tensor<?xf32>, %z: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %x, %y : tensor<?xf32>
  %joined = fuse.concat 0 %sum, %z : tensor<?xf32>, tensor<?xf32> -> tensor<?xf32>
  return %joined : tensor<?xf32>
}

// CHECK-LABEL: func.func @a_broadcast_takes_its_size_from_its_user
// CHECK:         fuse.view {{.*}} -> tensor<?x?xf32, #fuse.sizes<s0, s1>>
func.func @a_broadcast_takes_its_size_from_its_user(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %top = fuse.reduce max %x [1] : tensor<?x?xf32> -> tensor<?xf32>
  %tops = fuse.view %top (i, j) -> (i) : tensor<?xf32> -> tensor<?x?xf32>
  %y = arith.subf %x, %tops : tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// CHECK-LABEL: func.func @fresh_names_avoid_the_users
// CHECK-SAME:    -> tensor<?x?xf32, #fuse.sizes<s2, s1>>
func.func @fresh_names_avoid_the_users(%other: tensor<?xf32, #fuse.sizes<s0>>, %x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %t = fuse.view %x (i, j) -> (j, i) : tensor<?x?xf32> -> tensor<?x?xf32>
  return %t : tensor<?x?xf32>
}
