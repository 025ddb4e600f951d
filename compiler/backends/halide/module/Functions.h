// A pipeline's terms and functions as Halide's own.
//
// Buffers are not Halide's: a load is an opaque call, and so are the writes of a point. Halide thus
// neither infers their bounds nor narrows their offsets to 32 bits. `AccessLowering` turns both
// into memory accesses once the loops are final.
#pragma once

#include "compiler/backends/halide/Interface.h"

#include <Halide.h>

#include <map>

namespace fusec::halide {

std::string bufferName(size_t number);
std::string sizeName(size_t number);
constexpr const char *kTaskName = "task";

class Functions {
public:
  explicit Functions(const Pipeline &pipeline);

  /// The value of a term that needs no point.
  Halide::Expr uniform(TermId id);
  /// The loops of `output`, as far as Halide lowers them before it makes code.
  Halide::Internal::Stmt lower(const Halide::Target &target) const;

  const Pipeline &pipeline;
  std::vector<Halide::Var> coordinates;
  std::vector<Halide::Func> funcs;
  /// Its value stands for the writes. It is bounded by the pipeline's extents.
  Halide::Func output{"output"};

private:
  /// What terms mean within one definition.
  struct Definition {
    Halide::Expr step;
    std::vector<Halide::Expr> accumulated;
    std::map<TermId, Halide::Expr> known;
  };

  void define(const Function &function);
  Halide::Expr valueOf(TermId id, Definition &definition);
  Halide::Expr translate(TermId id, const std::vector<Halide::Expr> &operands,
                         const Definition &definition);
  Halide::Expr parameter(const std::string &name);
  std::vector<Halide::Var> firstCoordinates(size_t count) const;

  std::map<std::string, Halide::Param<int64_t>> parameters;
};

class AccessLowering : public Halide::Internal::IRMutator {
public:
  explicit AccessLowering(Functions &functions) : functions(functions) {}

  /// The term of the load that a call stands for, if any.
  const Term *asLoad(const Halide::Internal::Call *call) const;
  /// If it stands for the writes, its arguments are the condition, offset and value of each.
  static bool isWrites(const Halide::Internal::Call *call);

protected:
  /// Both deal in what memory holds, where a Bool is a byte.
  virtual Halide::Expr load(const Term &term, Halide::Type type, const Halide::Expr &offset) = 0;
  virtual Halide::Internal::Stmt store(const Write &write, const Halide::Expr &condition,
                                       const Halide::Expr &offset, const Halide::Expr &value) = 0;

  /// Neither assumes more than the alignment of an element.
  static Halide::Expr makeLoad(size_t buffer, Halide::Type type, const Halide::Expr &offset,
                               const Halide::Expr &mask = {});
  static Halide::Internal::Stmt makeStore(size_t buffer, const Halide::Expr &value,
                                          const Halide::Expr &offset,
                                          const Halide::Expr &mask = {});

  using IRMutator::visit;
  Halide::Expr visit(const Halide::Internal::Call *call) override;
  Halide::Internal::Stmt visit(const Halide::Internal::Evaluate *statement) override;

  Functions &functions;
};

std::string compileForCpu(const Pipeline &pipeline);
std::string compileForOpenCl(const Pipeline &pipeline);

} // namespace fusec::halide
