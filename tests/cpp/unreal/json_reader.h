// A stand-in for Unreal's TJsonReader: one notation for each value, with its key as the identifier.
#pragma once

#include <cstring>

using TCHAR = char;

template <class T>
using TSharedRef = std::shared_ptr<T>;

enum class EJsonNotation { ObjectStart, ObjectEnd, ArrayStart, ArrayEnd, Boolean, String, Number, Null, Error };

/// It trusts the text's commas and colons, and knows only the escapes that stand for themselves.
template <class>
class TJsonReader {
 public:
  explicit TJsonReader(const FString& Json) : Source(Json), Next(*Source) {}

  bool ReadNext(EJsonNotation& Notation) {
    Identifier = {};
    if (!ReadToken(Notation)) return false;
    Next += std::strspn(Next, " \r\n\t");
    if (*Next != ':') return true;
    Identifier = String;
    return ReadToken(Notation);
  }

  const FString& GetIdentifier() const { return Identifier; }
  const FString& GetValueAsString() const { return String; }
  double GetValueAsNumber() const { return Number; }
  bool GetValueAsBoolean() const { return Number != 0; }
  const FString& GetErrorMessage() const { return Error; }

 private:
  bool ReadToken(EJsonNotation& Notation) {
    Next += std::strspn(Next, " \r\n\t,:");
    if (*Next == 0) return false;
    const std::pair<const char*, EJsonNotation> Words[] = {
        {"{", EJsonNotation::ObjectStart}, {"}", EJsonNotation::ObjectEnd},
        {"[", EJsonNotation::ArrayStart},  {"]", EJsonNotation::ArrayEnd},
        {"true", EJsonNotation::Boolean},  {"false", EJsonNotation::Boolean},
        {"null", EJsonNotation::Null}};
    for (const auto& [Word, Meaning] : Words) {
      if (std::strncmp(Next, Word, std::strlen(Word)) != 0) continue;
      Number = *Word == 't';
      Next += std::strlen(Word);
      return Notation = Meaning, true;
    }
    if (*Next == '"') {
      for (String = {}, ++Next; *Next && *Next != '"'; ++Next) String.Text += *(Next += *Next == '\\');
      Next += *Next != 0;
      return Notation = EJsonNotation::String, true;
    }
    char* End = nullptr;
    Number = std::strtod(Next, &End);
    Notation = End == Next ? EJsonNotation::Error : EJsonNotation::Number;
    if (End == Next) Error = "Invalid Json Token.";
    Next = End;
    return true;
  }

  const FString Source;
  const char* Next;
  FString Identifier, String, Error;
  double Number = 0;
};

template <class T>
struct TJsonReaderFactory {
  static TSharedRef<TJsonReader<T>> Create(const FString& Json) {
    return std::make_shared<TJsonReader<T>>(Json);
  }
};
