// The core's JSON parser, over the engine's Json module.

#include "Core/json.hpp"
#include "CoreMinimal.h"
#include "Serialization/JsonReader.h"

namespace
{
	using policy_bridge::detail::Json;
	using policy_bridge::detail::JsonBuilder;

	bool Forward(const EJsonNotation Notation, const TJsonReader<TCHAR>& Reader, JsonBuilder& Builder)
	{
		Builder.key(TCHAR_TO_UTF8(*Reader.GetIdentifier()));
		switch (Notation)
		{
		case EJsonNotation::ObjectStart:
			return Builder.open(Json::Kind::object);
		case EJsonNotation::ArrayStart:
			return Builder.open(Json::Kind::array);
		case EJsonNotation::ObjectEnd:
		case EJsonNotation::ArrayEnd:
			return Builder.close();
		case EJsonNotation::Boolean:
			return Builder.boolean(Reader.GetValueAsBoolean());
		case EJsonNotation::Number:
			return Builder.number(Reader.GetValueAsNumber());
		case EJsonNotation::String:
			return Builder.text(TCHAR_TO_UTF8(*Reader.GetValueAsString()));
		case EJsonNotation::Null:
			return Builder.null();
		default:
			return false;
		}
	}
}

// Token by token, because FJsonObject ignores the case of keys and sets no limit on nesting.
bool policy_bridge::detail::read_json(std::string_view Text, JsonBuilder& Builder)
{
	const FString Wide = UTF8_TO_TCHAR(std::string(Text).c_str());
	const TSharedRef<TJsonReader<TCHAR>> Reader = TJsonReaderFactory<TCHAR>::Create(Wide);
	EJsonNotation Notation = EJsonNotation::Error;
	while (Reader->ReadNext(Notation))
	{
		if (!Forward(Notation, *Reader, Builder))
		{
			return false;
		}
	}
	return Reader->GetErrorMessage().IsEmpty();
}
