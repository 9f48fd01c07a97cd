// Stand-ins for what the companion uses of Schola. Think takes no state in 2.1, two states at commit
// 43427c4, and one at 040f5b7.
#pragma once

#include <list>

#include "engine.h"

template <class Base>
struct TInstancedStruct {
  template <class T, class... A>
  void InitializeAs(A... Arguments) {
    Value = std::make_shared<T>(Arguments...);
  }
  template <class T>
  const T* GetPtr() const {
    return dynamic_cast<const T*>(Value.get());
  }
  template <class T>
  T& GetMutable() {
    return dynamic_cast<T&>(*Value);
  }
  std::shared_ptr<Base> Value;
};

template <class V>
struct TMapEntry {
  FString Key;
  V Value;
};

template <class K, class V>
struct TMap : std::list<TMapEntry<V>> {
  V& Add(const K& Key) { return this->emplace_back(TMapEntry<V>{Key, {}}).Value; }
};

struct FPoint {
  virtual ~FPoint() = default;
};

template <class T>
struct TArrayPoint : FPoint {
  explicit TArrayPoint(const TArray<T>& Given) : Values(Given) {}
  TArray<T> Values;
};

using FBoxPoint = TArrayPoint<float>;
using FMultiDiscretePoint = TArrayPoint<int>;
using FMultiBinaryPoint = TArrayPoint<bool>;

struct FDiscretePoint : FPoint {
  explicit FDiscretePoint(int Given) : Value(Given) {}
  int Value;
};

struct FDictPoint : FPoint {
  TMap<FString, TInstancedStruct<FPoint>> Points;
};

struct FSpace {
  virtual ~FSpace() = default;
  int GetFlattenedSize() const { return Size; }
  bool Contains(const TInstancedStruct<FPoint>&) const { return true; }
  int Size = 1;
};

struct FBoxSpace : FSpace {};
struct FDiscreteSpace : FSpace {};
struct FMultiDiscreteSpace : FSpace {};
struct FMultiBinarySpace : FSpace {};

struct FDictSpace : FSpace {
  TMap<FString, TInstancedStruct<FSpace>> Spaces;
};

struct FInteractionDefinition {
  TInstancedStruct<FSpace> ObsSpaceDefn, ActionSpaceDefn;
};

#if POLICY_BRIDGE_SCHOLA_STATES
struct IPolicyState {
  virtual ~IPolicyState() = default;
  virtual void Reset() = 0;
  virtual bool CopyFrom(const IPolicyState& Other) = 0;
#if POLICY_BRIDGE_SCHOLA_STATES == 1
  void NotifyStateUpdate() {}
#endif
  UObject* _getUObject() const { return dynamic_cast<UObject*>(const_cast<IPolicyState*>(this)); }
};
#endif

struct IPolicy {
  using Point = TInstancedStruct<FPoint>;

  virtual ~IPolicy() = default;
  virtual bool Init(const FInteractionDefinition&) = 0;
  virtual bool IsInferenceBusy() const = 0;
#if POLICY_BRIDGE_SCHOLA_STATES == 0
  virtual bool Think(const Point&, Point&) = 0;
  virtual bool BatchedThink(const TArray<Point>&, TArray<Point>&) = 0;
#else
  using Memory = TScriptInterface<IPolicyState>;
#if POLICY_BRIDGE_SCHOLA_STATES == 1
  virtual bool Think(const Point&, const Memory&, Point&) = 0;
  virtual bool BatchedThink(const TArray<Point>&, const TArray<Memory>&, TArray<Point>&) = 0;
  virtual bool CreateInitialState(Memory&) const = 0;
#else
  virtual bool Think(const Point&, const Memory&, Point&, Memory&) = 0;
  virtual bool BatchedThink(const TArray<Point>&, const TArray<Memory>&, TArray<Point>&, TArray<Memory>&) = 0;
  virtual bool CreateInitialState(UObject*, Memory&) const = 0;
#endif
#endif
};
