// Maxima, minima and their indices, written with comparisons and selects.
//
// Each producer spells these in its own way, with its own rules for ties and NaN. But such a body
// can see only how the new term compares with the best so far. So it is run on one example of each
// order, and the reductions that do the same are built from what it picks.
#include "passes/import/linalg/Reduction.h"

#include <cmath>

using namespace mlir;

namespace fusec::importing {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// A running result, and the term that may replace it.
struct Contest {
  unsigned number;
  Value best;
  Value term;
  bool comparesSigned = false;
  bool comparesUnsigned = false;

  Combiner combiner(bool greatest) const {
    if (comparesUnsigned)
      return greatest ? Combiner::UnsignedMax : Combiner::UnsignedMin;
    return greatest ? Combiner::Max : Combiner::Min;
  }
};

std::optional<Contest> findContest(const Reduction &reduction, unsigned number) {
  Value best = reduction.accumulator(number);
  for (Operation *user : best.getUsers())
    for (Value other : user->getOperands().drop_front(isa<arith::SelectOp>(user) ? 1 : 0))
      if (other.getType() == best.getType() && !reduction.isRunning(other))
        return Contest{number, best, other};
  return std::nullopt;
}

/// Runs the body on numbers.
class Probe {
public:
  Probe(const Reduction &reduction, Contest &key, Contest *index)
      : reduction(reduction), key(key), index(index) {}

  /// Whether the result of `contest` becomes its new term; nothing if that cannot be told.
  std::optional<bool> takesNew(const Contest &contest, double term, double best, bool laterIndex) {
    samples = {{key.term, {term, &key, true}}, {key.best, {best, &key, false}}};
    if (index) {
      samples[index->term] = {laterIndex ? 2.0 : 0.0, index, true};
      samples[index->best] = {1, index, false};
    }
    for (Operation &op : reduction.body.without_terminator())
      if (std::optional<Sample> sample = op.getNumResults() == 1 ? run(&op) : std::nullopt)
        samples.try_emplace(op.getResult(0), *sample);
    std::optional<Sample> result = lookup(reduction.update(contest.number));
    return result && result->contest == &contest ? std::optional(result->isNew) : std::nullopt;
  }

  /// The same, where the order of the indices must not matter.
  std::optional<bool> takesNew(const Contest &contest, double term, double best) {
    std::optional<bool> answer = takesNew(contest, term, best, true);
    return answer == takesNew(contest, term, best, false) ? answer : std::nullopt;
  }

private:
  /// A truth value belongs to no contest.
  struct Sample {
    double value;
    Contest *contest = nullptr;
    bool isNew = false;
  };

  static Sample truth(bool holds) { return {holds ? 1.0 : 0.0}; }

  std::optional<Sample> lookup(Value value) const {
    if (auto found = samples.find(value); found != samples.end())
      return found->second;
    if (BoolAttr flag; matchPattern(value, m_Constant(&flag)))
      return truth(flag.getValue());
    return std::nullopt;
  }

  std::optional<Sample> run(Operation *op) {
    SmallVector<Sample, 3> in;
    for (Value operand : op->getOperands()) {
      std::optional<Sample> sample = lookup(operand);
      if (!sample)
        return std::nullopt;
      in.push_back(*sample);
    }
    if (isa<arith::SelectOp>(op))
      return in[in[0].value != 0 ? 1 : 2];
    if (isa<math::IsNaNOp>(op))
      return truth(std::isnan(in[0].value));
    if (in.size() != 2 || in[0].contest != in[1].contest)
      return std::nullopt;
    return in[0].contest ? runOrder(op, in[0], in[1])
                         : runLogic(op, in[0].value != 0, in[1].value != 0);
  }

  static std::optional<Sample> runLogic(Operation *op, bool a, bool b) {
    if (isa<arith::AndIOp>(op))
      return truth(a && b);
    if (isa<arith::OrIOp>(op))
      return truth(a || b);
    return isa<arith::XOrIOp>(op) ? std::optional(truth(a != b)) : std::nullopt;
  }

  static std::optional<Sample> runOrder(Operation *op, const Sample &a, const Sample &b) {
    Contest &contest = *a.contest;
    if (auto compare = dyn_cast<arith::CmpFOp>(op))
      return truth(applyCmpPredicate(compare.getPredicate(), APFloat(a.value), APFloat(b.value)));
    if (auto compare = dyn_cast<arith::CmpIOp>(op)) {
      arith::CmpIPredicate predicate = compare.getPredicate();
      if (predicate >= arith::CmpIPredicate::slt)
        (predicate >= arith::CmpIPredicate::ult ? contest.comparesUnsigned
                                                : contest.comparesSigned) = true;
      auto whole = [](double value) { return APInt(8, static_cast<uint64_t>(value)); };
      return truth(applyCmpPredicate(predicate, whole(a.value), whole(b.value)));
    }
    bool isMax = isa<arith::MaximumFOp, arith::MaxNumFOp, arith::MaxSIOp, arith::MaxUIOp>(op);
    if (!isMax && !isa<arith::MinimumFOp, arith::MinNumFOp, arith::MinSIOp, arith::MinUIOp>(op))
      return std::nullopt;
    contest.comparesSigned |= isa<arith::MaxSIOp, arith::MinSIOp>(op);
    contest.comparesUnsigned |= isa<arith::MaxUIOp, arith::MinUIOp>(op);
    if (std::isnan(a.value) || std::isnan(b.value))
      return std::isnan(a.value) == isa<arith::MaxNumFOp, arith::MinNumFOp>(op) ? b : a;
    return (a.value > b.value) == isMax ? a : b;
  }

  const Reduction &reduction;
  Contest &key;
  Contest *index;
  DenseMap<Value, Sample> samples;
};

/// What a contest does with the new term. The last two are false for integers.
struct Rule {
  bool takesGreater;
  bool takesNaN;
  bool replacesNaN;
};

std::optional<Rule> findRule(Probe &probe, const Contest &contest, const Contest &key) {
  bool isFloat = isa<FloatType>(key.best.getType());
  std::optional<bool> greater = probe.takesNew(contest, 2, 1);
  std::optional<bool> less = probe.takesNew(contest, 1, 2);
  std::optional<bool> takesNaN = isFloat ? probe.takesNew(contest, kNaN, 1) : false;
  std::optional<bool> replacesNaN = isFloat ? probe.takesNew(contest, 1, kNaN) : false;
  if (!greater || !less || greater == less || !takesNaN || !replacesNaN ||
      !probe.takesNew(contest, 1, 1, true) || !probe.takesNew(contest, 1, 1, false) ||
      (key.comparesSigned && key.comparesUnsigned) || key.best.getType().isInteger(1))
    return std::nullopt;
  return Rule{*greater, *takesNaN, *replacesNaN};
}

class Extremes {
public:
  explicit Extremes(Reduction &reduction) : reduction(reduction), loops(reduction.loops) {}

  std::optional<Element> value(Contest key, Contest *index) {
    Probe probe(reduction, key, index);
    std::optional<Rule> rule = findRule(probe, key, key);
    if (!rule)
      return std::nullopt;
    Combiner combiner = key.combiner(rule->takesGreater);
    Element terms = loops[key.term];
    if (rule->takesNaN || !isa<FloatType>(key.best.getType()))
      return reduction.withInitial(key.number, combiner, reduce(combiner, terms));
    Element counts = isNumber(terms);
    Element best = reduceWhere(combiner, counts, terms);
    Element result = reduction.withInitial(key.number, combiner, best);
    const Element &start = reduction.initial[key.number];
    auto fixed = dyn_cast_or_null<FloatAttr>(splatValue(start.tensor));
    if (!rule->replacesNaN || (fixed && !fixed.getValue().isNaN()))
      return result;
    return loops.select(isNumber(start), result,
                        loops.select(reduce(Combiner::UnsignedMax, counts), best, start));
  }

  std::optional<Element> index(Contest key, Contest own) {
    Probe probe(reduction, key, &own);
    std::optional<Rule> keyRule = findRule(probe, key, key);
    std::optional<Rule> rule = findRule(probe, own, key);
    if (!keyRule || !rule || rule->takesGreater != keyRule->takesGreater ||
        rule->replacesNaN != keyRule->replacesNaN || (rule->takesNaN && !keyRule->takesNaN) ||
        (keyRule->takesNaN && keyRule->replacesNaN) || (own.comparesSigned && own.comparesUnsigned))
      return std::nullopt;
    bool takesLast = *probe.takesNew(own, 1, 1, true);
    bool comparesIndices = takesLast != *probe.takesNew(own, 1, 1, false);
    if (keyRule->takesNaN && probe.takesNew(own, kNaN, kNaN, true) != (rule->takesNaN && takesLast))
      return std::nullopt;

    Element terms = loops[key.term];
    Element competes = competitors(terms, *keyRule, *rule);
    Element best = reduceWhere(key.combiner(rule->takesGreater), competes, terms);
    Element wins = loops.combine(Combiner::UnsignedMin, competes, isEqual(terms, best));
    if (rule->takesNaN)
      wins = loops.combine(Combiner::UnsignedMax, wins, isNaN(terms));

    Element winner;
    Element exists;
    if (comparesIndices) {
      winner = reduceWhere(own.combiner(takesLast), wins, loops[own.term]);
      exists = reduce(Combiner::UnsignedMax, wins);
    } else {
      Combiner pick = takesLast ? Combiner::Max : Combiner::Min;
      Element place = reduceWhere(pick, wins, position());
      winner = indexAt(own, place);
      exists = loops.binary<arith::CmpIOp>(place, identity(pick, place), arith::CmpIPredicate::ne);
    }
    return loops.select(exists, playAgainstInitial(key, best, own, winner),
                        reduction.initial[own.number]);
  }

private:
  Element reduce(Combiner combiner, const Element &terms) {
    return loops.reduce(combiner, terms, reduction.reduced);
  }
  Element identity(Combiner combiner, const Element &like) {
    return loops.constant(identityOf(combiner, elementTypeOf(like.tensor)));
  }
  Element reduceWhere(Combiner combiner, const Element &counts, const Element &terms) {
    return reduce(combiner, loops.select(counts, terms, identity(combiner, terms)));
  }
  Element isNumber(const Element &x) {
    return loops.binary<arith::CmpFOp>(x, x, arith::CmpFPredicate::ORD);
  }
  Element isNaN(const Element &x) {
    return loops.binary<arith::CmpFOp>(x, x, arith::CmpFPredicate::UNO);
  }
  Element isEqual(const Element &x, const Element &y) {
    return isa<FloatType>(elementTypeOf(x.tensor))
               ? loops.binary<arith::CmpFOp>(x, y, arith::CmpFPredicate::OEQ)
               : loops.binary<arith::CmpIOp>(x, y, arith::CmpIPredicate::eq);
  }

  /// Counts the terms of one result in the order of the loops.
  Element position() {
    return loops.index(
        linearize(llvm::map_to_vector(Loops::members(reduction.reduced), Expr::variable),
                  loops.extentsOf(reduction.reduced)));
  }

  Element competitors(const Element &terms, const Rule &keyRule, const Rule &indexRule) {
    if (!isa<FloatType>(elementTypeOf(terms.tensor)) || indexRule.takesNaN)
      return loops.constant(loops.b.getBoolAttr(true));
    if (!keyRule.takesNaN)
      return isNumber(terms);
    // As in torch-mlir: the best becomes NaN, and the index stays where it was then.
    Element firstNaN = reduceWhere(Combiner::Min, isNaN(terms), position());
    return loops.binary<arith::CmpIOp>(position(), firstNaN, arith::CmpIPredicate::slt);
  }

  Element indexAt(const Contest &own, const Element &place) {
    Value source = own.term;
    if (auto cast = source.getDefiningOp<arith::IndexCastOp>())
      source = cast.getIn();
    Element indices = loops[own.term];
    if (loops[source].known.expr == position().known.expr)
      return loops.resize(place, elementTypeOf(indices.tensor));
    return reduceWhere(Combiner::Max, isEqual(position(), place), indices);
  }

  /// One step of the body itself, from the initial values, with the winner as its term.
  Element playAgainstInitial(const Contest &key, const Element &best, const Contest &own,
                             const Element &winner) {
    Loops step = loops;
    DenseSet<Value> changed = {key.term, own.term, key.best, own.best};
    step.define(key.term, best);
    step.define(own.term, winner);
    for (auto [number, start] : llvm::enumerate(reduction.initial))
      step.define(reduction.accumulator(number), start);
    for (Operation &op : reduction.body.without_terminator()) {
      if (op.getNumResults() != 1 || changed.contains(op.getResult(0)) ||
          !(reduction.isRunning(op.getResult(0)) ||
            llvm::any_of(op.getOperands(), [&](Value value) { return changed.contains(value); })))
        continue;
      step.translate(&op);
      changed.insert(op.getResult(0));
    }
    return step[reduction.update(own.number)];
  }

  Reduction &reduction;
  Loops &loops;
};

} // namespace

std::optional<Element> findExtreme(Reduction &reduction, unsigned number) {
  std::optional<Contest> own = findContest(reduction, number);
  if (!own)
    return std::nullopt;
  Extremes extremes(reduction);
  if (std::optional<Element> found = extremes.value(*own, nullptr))
    return found;
  for (unsigned other = 0; other < reduction.initial.size(); ++other) {
    std::optional<Contest> partner = findContest(reduction, other);
    if (other == number || !partner || partner->term == own->term)
      continue;
    if (std::optional<Element> found = extremes.value(*own, &*partner))
      return found;
    if (std::optional<Element> found = extremes.index(*partner, *own))
      return found;
  }
  return std::nullopt;
}

} // namespace fusec::importing
