// Stand-ins for what the plugins use of Unreal. They test our logic, not our use of the engine.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#define UCLASS(...)
#define USTRUCT(...)
#define UENUM(...)
#define UPROPERTY(...)
#define UFUNCTION(...)
#define GENERATED_BODY()
#define IMPLEMENT_MODULE(...)
#define DECLARE_LOG_CATEGORY_EXTERN(Name, ...) extern int Name
#define DEFINE_LOG_CATEGORY(Name) int Name
#define DECLARE_DYNAMIC_MULTICAST_DELEGATE(Name) using Name = TEvent<>
#define DECLARE_DYNAMIC_MULTICAST_DELEGATE_TwoParams(Name, A, a, B, b) using Name = TEvent<A, B>
#define UE_LOG(Category, Level, ...) (std::printf(#Level ": " __VA_ARGS__), std::puts(""))
#define UE_SOURCE_LOCATION ""
#define TEXT(Text) Text
#define TCHAR_TO_UTF8(Text) (Text)
#define UTF8_TO_TCHAR(Text) (Text)

using int32 = std::int32_t;
using int64 = std::int64_t;
using uint8 = std::uint8_t;

enum class ESearchCase { CaseSensitive };
enum ELevelTick { LEVELTICK_All };

struct FString {
  FString(const char* Letters = "") : Text(Letters) {}
  const char* operator*() const { return Text.c_str(); }
  bool IsEmpty() const { return Text.empty(); }
  bool Equals(const FString& Other, ESearchCase) const { return Text == Other.Text; }
  std::string Text;
};

struct FPlatformMisc {
  static FString GetEnvironmentVariable(const char* Name) {
    return std::getenv(Name) ? std::getenv(Name) : "";
  }
};

struct FFilePath {
  FString FilePath;
};

template <class F>
using TFunctionRef = std::function<F>;

using FCriticalSection = std::recursive_mutex;

struct FScopeLock {
  explicit FScopeLock(FCriticalSection* Mutex) : Guard(*Mutex) {}
  std::lock_guard<FCriticalSection> Guard;
};

#define MoveTemp std::move

// A std::vector<bool> has no data(), so flags are kept as bytes.
template <class Given, class T = std::conditional_t<std::is_same_v<Given, bool>, char, Given>>
struct TArray : std::vector<T> {
  TArray() = default;
  TArray(std::initializer_list<T> Items) : std::vector<T>(Items) {}
  TArray(const T* First, int32 Count) : std::vector<T>(First, First + Count) {}
  int32 Num() const { return static_cast<int32>(this->size()); }
  const T* GetData() const { return this->data(); }
  T& Last() { return this->back(); }
  void Add(T Item) { this->push_back(std::move(Item)); }
  void Reset() { this->clear(); }
  void SetNum(int32 Count) { this->resize(Count); }
  template <class F>
  void RemoveAll(F Test) {
    this->erase(std::remove_if(this->begin(), this->end(), Test), this->end());
  }
};

template <class T>
struct TSharedPtr : std::shared_ptr<T> {
  T* Get() const { return this->get(); }
  bool IsValid() const { return Get(); }
};

template <class T, class... A>
TSharedPtr<T> MakeShared(const A&... Arguments) {
  return {std::make_shared<T>(Arguments...)};
}

template <class T>
struct TWeakObjectPtr {
  TWeakObjectPtr(T* Target) : Object(Target), Life(Target->Life) {}
  bool IsValid() const { return !Life.expired(); }
  T* Get() const { return IsValid() ? Object : nullptr; }
  T* operator->() const { return Get(); }
  T* Object;
  std::weak_ptr<int> Life;
};

template <class... A>
struct TEvent {
  void Broadcast(A... Arguments) const {
    if (Listener) Listener(Arguments...);
  }
  template <class T>
  void AddUObject(T* Object, void (T::*Method)(A...)) {
    Listener = [=](A... Arguments) { (Object->*Method)(Arguments...); };
  }
  void RemoveAll(void*) { Listener = nullptr; }
  std::function<void(A...)> Listener;
};

namespace UE::Tasks {
struct FTask {
  void Wait() const {
    if (Done.valid()) Done.wait();
  }
  bool IsCompleted() const {
    return !Done.valid() || Done.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  }
  std::future<void> Done;
};

inline FTask Launch(const char*, std::function<void()> Work) {
  return {std::async(std::launch::async, Work)};
}
}  // namespace UE::Tasks

struct UWorld {
  template <class T>
  T* GetSubsystem() const {
    return static_cast<T*>(Subsystem);
  }
  bool IsPaused() const { return false; }
  void* Subsystem = nullptr;
};

inline UWorld TheWorld;

struct FWorldDelegates {
  static inline TEvent<UWorld*, ELevelTick, float> OnWorldPreActorTick, OnWorldPostActorTick;
};

struct UObject {
  virtual ~UObject() = default;
  UWorld* GetWorld() const { return &TheWorld; }
  std::shared_ptr<int> Life = std::make_shared<int>();
};

template <class T>
T* Cast(UObject* Object) {
  return dynamic_cast<T*>(Object);
}

inline UObject* GetTransientPackage() { return nullptr; }

template <class T>
T* NewObject(UObject*) {
  static std::vector<std::unique_ptr<T>> Objects;
  return Objects.emplace_back(std::make_unique<T>()).get();
}

template <class I>
struct TScriptInterface {
  TScriptInterface() = default;
  template <class T>
  TScriptInterface(T* Target) : Object(Target), Interface(Target) {}
  UObject* GetObject() const { return Object; }
  I* operator->() const { return Interface; }
  UObject* Object = nullptr;
  I* Interface = nullptr;
};

struct FSubsystemCollectionBase {};

struct UWorldSubsystem : UObject {
  using Super = UWorldSubsystem;
  virtual void Initialize(FSubsystemCollectionBase&) {}
  virtual void Deinitialize() {}
};

struct UActorComponent : UObject {
  using Super = UActorComponent;
  virtual void BeginPlay() { bHasBegunPlay = true; }
  bool HasBegunPlay() const { return bHasBegunPlay; }
  bool IsActive() const { return bAutoActivate; }
  bool bAutoActivate = false, bHasBegunPlay = false;
};

#include "json_reader.h"
#include "system.h"
