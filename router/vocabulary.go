package router

import "strings"

// A term is what the analysis knows of a word.
type term struct {
	text string
	// reserved words name nothing unless they are quoted or qualified.
	reserved bool
	// syntax words are followed by a parenthesis without being a call.
	syntax bool
	// named and called are the effects of a mention and of a call.
	named, called Effects
	// operators are those that the word stands for.
	operators []string
}

var (
	vocabulary  = buildVocabulary()
	unknownTerm = new(term)
)

func buildVocabulary() map[string]*term {
	terms := make(map[string]*term)
	define := func(words string, set func(*term)) {
		for word := range strings.FieldsSeq(words) {
			if terms[word] == nil {
				terms[word] = &term{text: word}
			}
			set(terms[word])
		}
	}
	calls := func(e Effects, words string) { define(words, func(t *term) { t.called |= e }) }
	names := func(e Effects, words string) { define(words, func(t *term) { t.named |= e }) }
	means := func(words, operators string) {
		define(words, func(t *term) { t.operators = strings.Fields(operators) })
	}

	define(`all analyse analyze and any array as asc asymmetric both case cast
		check collate column constraint create current_catalog current_date
		current_role current_time current_timestamp current_user default
		deferrable desc distinct do else end except false fetch for foreign from
		grant group having in initially intersect into lateral leading limit
		localtime localtimestamp not null offset on only or order placing primary
		references returning select session_user some symmetric table then to
		trailing true union unique user using variadic when where window with`,
		func(t *term) { t.reserved = true })
	define(`between bit by char character coalesce columns cube dec decimal escape
		exists filter first float greatest grouping ilike interval join json
		json_array json_arrayagg json_exists json_objectagg json_query json_scalar
		json_serialize json_table json_value least like materialized nchar next
		nullif numeric operator over overlaps passing repeatable rollup row second
		sets time timestamp treat trim values varchar varying xmlattributes
		xmlconcat xmlelement xmlexists xmlforest xmlnamespaces xmlparse xmlpi
		xmlroot xmlserialize xmltable zone`,
		func(t *term) { t.syntax = true })
	// The other words that some rule looks for.
	define(`alter atomic begin delete execute explain global hold insert key local merge
		no ordinality password recursive rename replace reset set share stdin stdout
		temp temporary update verbose text uescape set_config current_setting`,
		func(*term) {})

	means("in case distinct using natural nullif", "= <>")
	means("between", "< <= > >=")
	means("like", "~~ !~~")
	means("ilike", "~~* !~~*")
	means("similar", "~ !~")

	calls(TakesAdvisoryLock, `pg_advisory_lock pg_advisory_lock_shared
		pg_try_advisory_lock pg_try_advisory_lock_shared`)
	calls(Releases, "pg_advisory_unlock pg_advisory_unlock_shared pg_advisory_unlock_all")
	calls(Taints, `setseed dblink_connect dblink_connect_u set_limit pg_backup_start
		pg_replication_origin_session_setup`)
	calls(ReadsSequence, "currval lastval")
	calls(ListsPrepared, "pg_prepared_statement")
	names(ListsPrepared, "pg_prepared_statements")
	calls(SeesSession, `pg_backend_pid pg_blocking_pids pg_cursor pg_lock_status
		pg_listening_channels pg_show_all_settings pg_my_temp_schema
		pg_is_other_temp_schema pg_get_backend_memory_contexts inet_client_addr
		inet_client_port current_query`)
	names(SeesSession, "pg_settings pg_cursors pg_locks pg_backend_memory_contexts")
	names(CreatesTemp, "pg_temp")
	return terms
}

var (
	statisticsTerm = &term{named: SeesSession}
	tempSchemaTerm = &term{named: CreatesTemp}
)

func lookUp(name []byte) *term {
	if t := vocabulary[string(name)]; t != nil {
		return t
	}
	hasPrefix := func(p string) bool { return len(name) > len(p) && string(name[:len(p)]) == p }
	switch {
	case hasPrefix("pg_stat_"), hasPrefix("pg_statio_"):
		return statisticsTerm
	case hasPrefix("pg_temp_"):
		return tempSchemaTerm
	}
	return unknownTerm
}
