// Every element type.
func.func @main(%a: tensor<i1>, %b: tensor<i8>, %c: tensor<i8> {fuse.unsigned},
                %d: tensor<i16>, %e: tensor<i16> {fuse.unsigned},
                %f: tensor<i32>, %g: tensor<i32> {fuse.unsigned},
                %h: tensor<i64>, %i: tensor<i64> {fuse.unsigned},
                %j: tensor<f16>, %k: tensor<bf16>, %l: tensor<f32>, %m: tensor<f64>) -> tensor<f64> {
  return %m : tensor<f64>
}
