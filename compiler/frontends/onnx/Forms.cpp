#include "compiler/frontends/onnx/Forms.h"

#include "compiler/frontends/onnx/Sequences.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

using Kind = CaseForm::Kind;

/// A loop may raise the rank of its state in every step.
constexpr size_t kMaxCases = 4;

TensorForm formOf(NodeImporter &n, const Operand &tensor, ArrayRef<Expr> sizes) {
  return {tensor.type, tensor.isUnrounded(), n.sizes().simplify(sizes)};
}

CaseForm formOf(NodeImporter &n, const ModelValue &value) {
  if (const auto *tensor = std::get_if<Operand>(&value))
    return {Kind::Tensor, {formOf(n, *tensor, tensor->sizes())}};
  if (const auto *packed = std::get_if<PackedSequence>(&value))
    return {Kind::Packed, {formOf(n, packed->rows, sharedSizes(*packed))}, packed->varying};
  const auto *list = std::get_if<std::vector<Operand>>(&value);
  if (!list)
    return {Kind::EmptyOptional};
  CaseForm form{Kind::List, {}, canPack(*list) ? varyingAxes(n, *list) : Integers()};
  for (const Operand &tensor : *list)
    form.tensors.push_back(formOf(n, tensor, tensor.sizes()));
  return form;
}

ArrayRef<ModelValue> casesOf(const ModelValue &value) {
  const auto *choice = std::get_if<Choice>(&value);
  return choice ? ArrayRef(choice->cases) : ArrayRef(value);
}

bool areAlike(const TensorForm &a, const TensorForm &b) {
  return a.type == b.type && a.sizes.size() == b.sizes.size();
}

/// A case that holds both, if there is one.
std::optional<CaseForm> merge(CaseForm a, const CaseForm &b) {
  a.varying = uniteAxes(a.varying, b.varying);
  if (a.kind == b.kind && llvm::equal(a.tensors, b.tensors, areAlike)) {
    for (auto [own, other] : llvm::zip_equal(a.tensors, b.tensors))
      own.isUnrounded |= other.isUnrounded;
    return a;
  }
  auto isSequence = [](Kind kind) { return kind == Kind::List || kind == Kind::Packed; };
  if (!isSequence(a.kind) || !isSequence(b.kind))
    return std::nullopt;
  llvm::append_range(a.tensors, b.tensors);
  TensorForm common = a.tensors.front();
  for (const TensorForm &tensor : a.tensors) {
    if (!areAlike(common, tensor))
      return std::nullopt;
    common.isUnrounded |= tensor.isUnrounded;
  }
  return CaseForm{Kind::Packed, {common}, a.varying};
}

void addCase(Form &form, const CaseForm &added) {
  for (CaseForm &existing : form) {
    if (std::optional<CaseForm> both = merge(existing, added)) {
      existing = *both;
      return;
    }
  }
  if (form.size() == kMaxCases)
    fail<DependsOnData>("one of its values may have more than {} ranks or types", kMaxCases);
  form.push_back(added);
}

class Flattener {
public:
  explicit Flattener(NodeImporter &n) : n(n) {}

  void add(const Form &form, const ModelValue *value) {
    SmallVector<const ModelValue *> places(form.size());
    const auto *choice = std::get_if<Choice>(value);
    Value tag = form.size() > 1 ? n.iota({}, 0) : nullptr;
    for (auto [index, each] : llvm::enumerate(value ? casesOf(*value) : ArrayRef<ModelValue>())) {
      CaseForm own = formOf(n, each);
      auto place =
          llvm::find_if(form, [&](const CaseForm &other) { return merge(other, own).has_value(); });
      places[place - form.begin()] = &each;
      if (!tag)
        continue;
      Value position = n.iota({}, place - form.begin());
      tag = choice ? n.make<arith::SelectOp>(isEqual(choice->tag, index), position, tag) : position;
    }
    if (tag)
      tensors.push_back(tag);
    for (auto [each, place] : llvm::zip_equal(form, places))
      addCase(each, place);
  }

  SmallVector<Value> tensors;

private:
  Value isEqual(Value tag, size_t index) {
    return n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, tag,
                                 n.iota({}, static_cast<int64_t>(index)));
  }

  void addCase(const CaseForm &form, const ModelValue *value) {
    const auto *list = std::get_if<std::vector<Operand>>(value);
    if (form.kind != Kind::Packed) {
      for (auto [index, tensor] : llvm::enumerate(form.tensors))
        addTensor(tensor, !value ? zeros(tensor)
                          : list ? (*list)[index]
                                 : std::get<Operand>(*value));
      return;
    }
    PackedSequence sequence;
    if (const auto *packed = std::get_if<PackedSequence>(value)) {
      sequence = repack(n, *packed, form.varying);
    } else if (list && !list->empty()) {
      sequence = pack(n, *list, form.varying);
    } else {
      sequence = subsequence(n, pack(n, zeros(form.tensors.front()), form.varying), 0, 0);
    }
    addTensor(form.tensors.front(), sequence.rows);
    if (sequence.table)
      tensors.push_back(sequence.table);
  }

  void addTensor(const TensorForm &form, const Operand &tensor) {
    tensors.push_back(form.isUnrounded ? n.widen(tensor) : tensor.value);
  }

  Operand zeros(const TensorForm &form) {
    Exprs sizes = form.sizes;
    for (Expr &size : sizes)
      size = canBeSize(n, size) ? size : 0;
    return {n.constant(n.getZeroAttr(typeFor(form.type, n)), sizes), form.type};
  }

  NodeImporter &n;
};

ModelValue assembleCase(const CaseForm &form, ValueRange &rest) {
  auto next = [&] { return std::exchange(rest, rest.drop_front()).front(); };
  std::vector<Operand> tensors;
  tensors.reserve(form.tensors.size());
  for (const TensorForm &tensor : form.tensors)
    tensors.push_back({next(), tensor.type});
  switch (form.kind) {
  case Kind::Tensor:
    return tensors.front();
  case Kind::List:
    return tensors;
  case Kind::Packed:
    return PackedSequence{form.varying, tensors.front(), form.varying.empty() ? nullptr : next()};
  case Kind::EmptyOptional:
    return EmptyOptional();
  }
  llvm_unreachable("unknown kind");
}

} // namespace

void widen(NodeImporter &n, Forms &forms, ArrayRef<ModelValue> values) {
  forms.resize(values.size());
  for (auto [form, value] : llvm::zip_equal(forms, values))
    for (const ModelValue &each : casesOf(value))
      addCase(form, formOf(n, each));
}

SmallVector<Value> flatten(NodeImporter &n, const Forms &forms, ArrayRef<ModelValue> values) {
  Flattener flattener(n);
  for (auto [index, form] : llvm::enumerate(forms))
    flattener.add(form, values.empty() ? nullptr : &values[index]);
  return std::move(flattener.tensors);
}

ModelValues assemble(const Forms &forms, ValueRange tensors) {
  ModelValues values;
  for (const Form &form : forms) {
    if (form.size() == 1) {
      values.push_back(assembleCase(form.front(), tensors));
      continue;
    }
    Choice choice{std::exchange(tensors, tensors.drop_front()).front()};
    for (const CaseForm &each : form)
      choice.cases.push_back(assembleCase(each, tensors));
    values.emplace_back(std::move(choice));
  }
  return values;
}

Exprs allSizes(NodeImporter &n, ValueRange tensors) {
  Exprs sizes;
  for (Value tensor : tensors)
    sizes.append(n.sizes().simplify(sizesOf(tensor)));
  return sizes;
}

SmallVector<Type> resized(ValueRange tensors, ArrayRef<Expr> sizes) {
  SmallVector<Type> types;
  for (Value tensor : tensors) {
    size_t rank = sizesOf(tensor).size();
    types.push_back(tensorType(sizes.take_front(rank), elementTypeOf(tensor)));
    sizes = sizes.drop_front(rank);
  }
  return types;
}

SmallVector<Value> respelled(NodeImporter &n, ValueRange tensors, ArrayRef<Expr> sizes) {
  SmallVector<Value> views;
  for (auto [tensor, type] : llvm::zip_equal(tensors, resized(tensors, sizes)))
    views.push_back(n.view(tensor, sizesOf(type), identityIndex(sizesOf(type).size())));
  return views;
}

bool isDefined(NodeImporter &n, const Expr &size) {
  bool all = true;
  size.walk([&](const Atom &atom) {
    all &= atom.kind != Atom::Kind::Symbol ||
           llvm::any_of(n.sizes().knowledge().symbols,
                        [&](const SymbolBounds &symbol) { return symbol.name == atom.name; });
  });
  return all;
}

bool canBeSize(NodeImporter &n, const Expr &size) {
  return isDefined(n, size) && n.sizes().tryDecide(atMost(0, size), true) == true;
}

int64_t leastValue(NodeImporter &n, const Expr &size) {
  return size.asConstant().value_or(n.sizes().known(less(0, size)) == true ? 1 : 0);
}

} // namespace fusec::onnx
