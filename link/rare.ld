/* Keeps the code of optional features apart from the code that every run needs.

   The kernel maps a program in runs of 64 KiB or more, so one function in use makes its neighbours resident too. With
   these set aside, a process pays only for the features that it uses. A pattern that matches nothing does no harm. */
SECTIONS {
  .text.rare : {
    /* TLS and HTTP/2 */
    *(.text.*rustls* .text.*webpki* .text.*_ZN4ring* .text.*ring_core* .text.*_ZN2h2* .text.*h2..* .text.*5http2*)
    /* Nomad */
    *(.text.*6source5nomad* .text.*source..nomad* .text.*model..nomad*)
    /* Vault */
    *(.text.*6source5vault* .text.*source..vault* .text.*model..vault* .text.*x509_cert* .text.*_ZN3der* .text.*der..*)
    /* Data files, and the state folder */
    *(.text.*6source4data* .text.*source..data* .text.*2os5state* .text.*becalm..model..*serde_core*)
    /* YAML and TOML */
    *(.text.*granit_parser* .text.*serde_saphyr* .text.*annotate_snippets* .text.*toml*)
    /* Regular expressions */
    *(.text.*regex* .text.*aho_corasick*)
    /* Go templates' libraries */
    *(.text.*sprig* .text.*sockaddr* .text.*2go5codec* .text.*go..codec* .text.*num_bigint* .text.*crypt* .text.*data_encoding*)
    /* Making keys */
    *(.text.*_ZN3rsa* .text.*rsa..* .text.*_ZN3dsa* .text.*pkcs* .text.*sec1* .text.*spki* .text.*pem_rfc7468* .text.*base64ct*)
    /* Status, diffs, help pages, the older tools, and backtraces */
    *(.text.*9telemetry6status* .text.*telemetry..status* .text.*prometheus_client* .text.*similar*)
    *(.text.*clap_complete* .text.*clap_mangen* .text.*3cli5older* .text.*6becalm4demo* .text.*gimli* .text.*addr2line* .text.*miniz_oxide*)
  }
}
INSERT AFTER .text;
